#!lua flags=allow-oom
-- ARGV: lease, sessions... A session that has been released stays gone.
--#include lib/keys

for i = 2, #ARGV do call('ZADD', PREFIX .. 'sessions', 'XX', int(now + ARGV[1]), ARGV[i]) end
