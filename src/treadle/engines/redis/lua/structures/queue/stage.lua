#!lua
-- ARGV: name, items. Reply: the staged batch's number, and its items with their priorities; or nil.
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
