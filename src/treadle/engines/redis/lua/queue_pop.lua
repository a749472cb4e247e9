#!lua flags=allow-oom
-- ARGV: name, count, 1 for the highest first.
-- Reply: the items; or, which is quicker to send, them joined by NUL if none holds one.
--#include queue

local last, items = string.format('%d', ARGV[2] - 1)
if ARGV[3] == '1' then
  items = redis.call('ZREVRANGE', QUEUE, '0', last)
  redis.call('ZREMRANGEBYRANK', QUEUE, '-' .. ARGV[2], '-1')
else
  items = redis.call('ZRANGE', QUEUE, '0', last)
  redis.call('ZREMRANGEBYRANK', QUEUE, '0', last)
end
unlist_if_empty()
if #items < 2 or string.find(table.concat(items), '\0', 1, true) then return items end
return table.concat(items, '\0')
