#!lua flags=allow-oom
-- ARGV: name, the batch's number.
--#include lib/structures/queue
--#include lib/structures/staging

local batch = staged(STAGED, SOURCE)
if batch and batch[1] == tonumber(ARGV[2]) then
  redis.call('HDEL', STAGED, SOURCE)
  unlist_if_empty()
end
