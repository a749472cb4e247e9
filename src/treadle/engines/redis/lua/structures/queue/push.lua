#!lua
-- KEYS: as in `queue.lua`. ARGV: the queue's name, then priorities and items. Reply: how many were new.

local added = redis.call('ZADD', KEYS[1], 'NX', unpack(ARGV, 2))
redis.call('SADD', KEYS[2], ARGV[1])
for i = 3, #ARGV, 2 do
  if #ARGV[i] > 8192 then -- `queue_piece.lua` says why large items are noted
    redis.call('HSET', KEYS[3], 'large ' .. ARGV[1], '1')
    break
  end
end
return added
