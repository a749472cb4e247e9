#!lua flags=allow-oom
-- ARGV: queue, and 1 to pause it or 0 to resume it.
--#include lib/keys

call(ARGV[2] == '1' and 'SADD' or 'SREM', PREFIX .. 'paused', ARGV[1])
publish('work', '')
