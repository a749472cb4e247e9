-- Defines `load_slow_path`, which returns the functions that an exchange of plain jobs never calls, and `slow_path`,
-- which holds those functions once they are loaded and is nil until then.
--
-- Redis runs every function definition again on each call of a script, and that would be a third of the cost of a small
-- exchange. So these functions are defined only when one of them is needed. The includes at the top are the ones that
-- the fast path shares, and they must come first so that they are not hidden inside the function.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/exchange/hints

local slow_path

local function load_slow_path()
  slow_path = slow_path or (function()
--#include lib/exchange/slow_path_functions
  end)()
  return slow_path
end
