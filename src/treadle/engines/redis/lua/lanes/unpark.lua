#!lua flags=allow-oom
-- Has claims try some lanes again, and wakes the workers.
-- KEYS is as in lib/keys.lua. ARGV holds 1 to end the lanes' pauses too or else 0, and then the lanes.
-- Returns nothing. It is safe to repeat.
--#include lib/keys
--#include lib/jobs/lanes
--#include lib/jobs/propagate

local lanes = {unpack(ARGV, 2)}
if ARGV[1] == '1' then call('ZREM', PAUSED_LANES, unpack(lanes)) end
unpark_lanes(lanes)
flush_changes()
publish('work', '')
