#!lua flags=allow-oom
-- Pauses or resumes a queue, and wakes the workers.
-- KEYS is as in lib/keys.lua. ARGV holds the queue, and 1 to pause it or 0 to resume it.
-- Returns nothing. It is safe to repeat.
--#include lib/keys

call(ARGV[2] == '1' and 'SADD' or 'SREM', PREFIX .. 'paused', ARGV[1])
publish('work', '')
