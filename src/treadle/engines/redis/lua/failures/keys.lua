#!lua flags=no-writes
-- Lists a page of the failed jobs in one group, starting with the last to fail.
-- KEYS is as in lib/keys.lua. ARGV holds the group, and the first and last positions.
-- Returns the jobs' keys. It writes nothing.
--#include lib/keys

return call('ZRANGE', PREFIX .. 'failures:' .. ARGV[1], ARGV[2], ARGV[3], 'REV')
