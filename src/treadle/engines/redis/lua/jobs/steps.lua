#!lua flags=no-writes
-- Reads a job's saved steps, each as 'v' .. value or as 'b' .. blob.
-- ARGV: the job's key, and the bytes of values after which to stop.
-- Reply: the name of every step, and the stored values of the first of them.
--#include lib/keys

local STEPS, budget = PREFIX .. 'steps:' .. ARGV[1], tonumber(ARGV[2])
local names, values = call('HKEYS', STEPS), {}
for i, name in ipairs(names) do
  budget = budget - call('HSTRLEN', STEPS, name)
  if budget < 0 then break end
  values[i] = call('HGET', STEPS, name)
end
return {names, values}
