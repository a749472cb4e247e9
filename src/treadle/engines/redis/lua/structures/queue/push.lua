#!lua
-- Adds items to a priority queue, and lists the queue among the names.
-- KEYS is as in lib/structures/queue.lua. ARGV starts with the queue's name. Each item's priority and the item follow.
-- Returns how many items were new. An item that is already there keeps its priority.

local added = redis.call('ZADD', KEYS[1], 'NX', unpack(ARGV, 2))
redis.call('SADD', KEYS[2], ARGV[1])
for i = 3, #ARGV, 2 do
  -- lib/structures/queue_piece.lua explains why large items are marked.
  if #ARGV[i] > 8192 then
    redis.call('HSET', KEYS[3], 'large ' .. ARGV[1], '1')
    break
  end
end
return added
