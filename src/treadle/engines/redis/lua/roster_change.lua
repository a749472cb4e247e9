#!lua flags=allow-oom
-- Changes one worker's posting. A full server still takes these few bytes, or it would show its workers as dead.
-- ARGV: 'check_in', name, text or '', keep or ''; or 'order', name, order, value...; or 'remove', name.
-- Reply: its standing orders.
--#include keys

local ROSTER, action, name = PREFIX .. 'roster', ARGV[1], ARGV[2]
local posting, orders = PREFIX .. 'posting:' .. name, PREFIX .. 'orders:' .. name

local function remove(other)
  call('DEL', PREFIX .. 'posting:' .. other, PREFIX .. 'orders:' .. other)
  call('ZREM', ROSTER, other)
end

if action == 'remove' then
  remove(name)
elseif action == 'order' then
  if call('EXISTS', posting) == 1 then call('HSET', orders, unpack(ARGV, 3)) end
elseif ARGV[3] ~= '' then
  call('HSET', posting, 'posted', int(now), 'text', ARGV[3])
  call('ZADD', ROSTER, ARGV[4] == '' and '+inf' or int(now + ARGV[4]), name)
  for _, expired in ipairs(call('ZRANGE', ROSTER, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', 0, 100)) do
    remove(expired)
  end
end
return call('HGETALL', orders)
