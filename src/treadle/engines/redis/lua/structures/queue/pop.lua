#!lua flags=allow-oom
-- Removes items from one end of a priority queue.
-- KEYS is as in lib/structures/queue.lua. ARGV starts with the queue's name. Then come the count, 1 for the highest
-- first, and the byte limit.
-- Returns exactly the items that it removed, as a list or joined by NUL.
--#include lib/structures/queue
--#include lib/structures/queue_piece

local descending = ARGV[3] == '1'
local items, count, joined = read_piece(0, tonumber(ARGV[2]), descending, tonumber(ARGV[4]))
if count > 0 then
  local first = descending and -count or 0
  redis.call('ZREMRANGEBYRANK', QUEUE, string.format('%d', first), string.format('%d', first + count - 1))
end
unlist_if_empty()
return joined or items
