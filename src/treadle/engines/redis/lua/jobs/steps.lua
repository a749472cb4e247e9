#!lua flags=no-writes
-- Reads a job's saved steps. Each is stored as 'v' .. value or as 'b' .. blob.
-- KEYS is as in lib/keys.lua. ARGV holds the job's key, and the most bytes of values to return.
-- Returns the names of all the steps, and the stored values of as many as fit, in the same order. It writes nothing.
--#include lib/keys

local STEPS, budget = PREFIX .. 'steps:' .. ARGV[1], tonumber(ARGV[2])
local names, values = call('HKEYS', STEPS), {}
for i, name in ipairs(names) do
  budget = budget - call('HSTRLEN', STEPS, name)
  if budget < 0 then break end
  values[i] = call('HGET', STEPS, name)
end
return {names, values}
