#!lua flags=no-writes
-- ARGV: a custom id, and a key to fall back on. Reply: the job's key, or nil.
--#include lib/keys

return call('HGET', PREFIX .. 'aliases', ARGV[1]) or (call('HEXISTS', BODIES, ARGV[2]) == 1 and ARGV[2])
