#!lua flags=allow-oom
-- Renews the leases of sessions.
-- KEYS is as in lib/keys.lua. ARGV holds the length of the lease, and then the sessions' names.
-- Returns nothing. A session that has been released is not brought back.
--#include lib/keys

for i = 2, #ARGV do call('ZADD', PREFIX .. 'sessions', 'XX', int(now + ARGV[1]), ARGV[i]) end
