#!lua flags=allow-oom
-- KEYS: sets. Reply: how many of them existed.
--#include sets

check_sets(1)
return redis.call('UNLINK', unpack(KEYS))
