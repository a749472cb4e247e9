#!lua flags=no-writes
-- Lists the lanes that are paused now.
-- KEYS is as in lib/keys.lua. There is no ARGV.
-- Returns each lane followed by the time at which its pause ends, which may be 'inf'. It writes nothing.
--#include lib/keys

return call('ZRANGE', PREFIX .. 'paused_lanes', '(' .. int(now), '+inf', 'BYSCORE', 'WITHSCORES')
