-- Moves items from a priority queue into its staged batch, from which jobs will be made.
-- KEYS is as in lib/structures/queue.lua. ARGV starts with the queue's name. The items follow.
-- Returns the batch's number and its items with their priorities, or nil if none of the items is in the queue.
-- If a batch is staged already, it returns that batch and changes nothing.
-- It has no shebang line, so a full server refuses it only at its first write, and still lets an export read the batch.
--#include lib/structures/queue
--#include lib/structures/staging

local earlier = staged(STAGED, SOURCE)
if earlier or #ARGV == 1 then return earlier end

local batch = {}
for i, priority in ipairs(redis.call('ZMSCORE', QUEUE, unpack(ARGV, 2))) do
  if priority then batch[#batch + 1], batch[#batch + 2] = ARGV[i + 1], priority end
end
if #batch == 0 then return false end
local reply = stage(STAGED, SOURCE, batch)
redis.call('ZREM', QUEUE, unpack(ARGV, 2))
return reply
