#!lua flags=allow-oom
-- Starts, renews or (with 0) ends a listener's lease. ARGV: listener, lease.
-- Reply: the feed's end, and 1 if the lease was live.
--#include keys

local LISTENERS, lease = PREFIX .. 'listeners', tonumber(ARGV[2])
call('ZREMRANGEBYSCORE', LISTENERS, '-inf', int(now))
local was_live = call('ZREM', LISTENERS, ARGV[1])
if lease > 0 then call('ZADD', LISTENERS, int(now + lease), ARGV[1]) end

local last = call('ZRANGE', LISTENERS, -1, -1, 'WITHSCORES')[2]
if last then
  call('HSET', META, 'heard_until', int(tonumber(last)))
  for _, key in ipairs({LISTENERS, PREFIX .. 'feed'}) do call('PEXPIRE', key, int((last - now) / 1000 + 1)) end
else
  call('HDEL', META, 'heard_until', 'feed_end')
  call('UNLINK', PREFIX .. 'feed')
end
return {tonumber(call('HGET', META, 'feed_end') or 0), was_live}
