#!lua flags=allow-oom
-- Forgets the starts that would count against some quotas for too long, and wakes the workers.
-- KEYS is as in lib/keys.lua. ARGV holds each quota's name, followed by the longest that a start may still count.
-- Returns nothing. It is safe to repeat.
--#include lib/keys

for i = 1, #ARGV, 2 do
  local list, horizon = PREFIX .. 'starts:' .. ARGV[i], now + ARGV[i + 1]
  local ends = call('LRANGE', list, '0', '-1')
  for position = 1, #ends do
    if tonumber(ends[position]) > horizon then call('LSET', list, int(position - 1), '') end
  end
  call('LREM', list, '0', '')
end
publish('work', '')
