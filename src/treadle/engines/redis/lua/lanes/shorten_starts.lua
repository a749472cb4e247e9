#!lua flags=allow-oom
-- Shortens the starts that would count against some quotas for too long, and wakes the workers.
-- KEYS is as in lib/keys.lua. ARGV is `by` and `longest` as in `Lanes.shorten_starts`, and then the quotas' names.
-- Returns nothing. It is safe to repeat.
--#include lib/keys

local by, latest = ARGV[1], now + ARGV[2]
for i = 3, #ARGV do
  local list = PREFIX .. 'starts:' .. ARGV[i]
  for position, ends in ipairs(call('LRANGE', list, '0', '-1')) do
    if tonumber(ends) > latest then call('LSET', list, int(position - 1), int(math.min(ends - by, latest))) end
  end
end
publish('work', '')
