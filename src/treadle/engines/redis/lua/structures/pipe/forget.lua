#!lua flags=allow-oom
-- KEYS: then all pipes' settings.
--#include lib/structures/pipe_claims

redis.call('UNLINK', CLAIMS, CLAIMED)
redis.call('HDEL', STAGED, SOURCE)
redis.call('HDEL', KEYS[4], ARGV[1])
