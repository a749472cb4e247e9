#!lua flags=no-writes
-- Reads how far some quotas are used.
-- KEYS is as in lib/keys.lua. ARGV holds the names of the quotas.
-- Returns a `QuotaUse` for each. It writes nothing.
--#include lib/keys

-- The list has the newest start first, so those that still count are found by bisection.
local function recent_starts(list)
  local low, high = 0, call('LLEN', list)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if tonumber(call('LINDEX', list, int(middle))) > now then low = middle + 1 else high = middle end
  end
  return low
end

local uses, running, heads = {}, call('HMGET', PREFIX .. 'running', unpack(ARGV)), call('HMGET', PREFIX .. 'heads', unpack(ARGV))
for i, name in ipairs(ARGV) do
  uses[i] = {tonumber(running[i] or 0), recent_starts(PREFIX .. 'starts:' .. name), heads[i] and tonumber(heads[i])}
end
return uses
