#!lua flags=allow-oom
-- Pauses a lane, or makes its pause longer, and wakes the workers so that they learn when it ends.
-- KEYS is as in lib/keys.lua. ARGV holds the lane, and the duration or else nothing for a pause without end.
-- Returns nothing.
--#include lib/keys

call('ZADD', PREFIX .. 'paused_lanes', 'GT', ARGV[2] and int(now + ARGV[2]) or '+inf', ARGV[1])
publish('work', '')
