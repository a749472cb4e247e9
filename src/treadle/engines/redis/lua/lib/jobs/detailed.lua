-- Defines `note_details` and `may_have_details`. With them, a worker need not look up the details of plain jobs, which
-- is slow when many other jobs have details.
--#include lib/keys

local DETAILED = PREFIX .. 'detailed'

-- Whoever writes a job's details must call this. For several jobs of one line, the highest key is enough.
local function note_details(line, key)
  call('ZADD', DETAILED, 'GT', key, line)
end

-- Returns false if none of these jobs has details. Each of them must be in one of the `lines`.
local function may_have_details(keys, lines)
  local highest = 0
  for _, key in ipairs(call('ZMSCORE', DETAILED, unpack(lines))) do highest = math.max(highest, key or 0) end
  if highest == 0 then return false end
  for i = 1, #keys do
    if tonumber(keys[i]) <= highest then return true end
  end
  return false
end
