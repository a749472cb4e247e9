#!lua flags=allow-oom
-- Starts, renews or ends a listener's lease on the log of events.
-- KEYS is as in lib/keys.lua. ARGV holds the listener's name and the length of its lease, where 0 ends the lease.
-- Returns the position of the log's end, and 1 if the listener's previous lease was still live.
-- Events are recorded until the last lease ends. The log is deleted when its last listener leaves.
--#include lib/keys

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
