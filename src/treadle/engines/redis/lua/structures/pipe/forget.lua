#!lua flags=allow-oom
-- Deletes a pipe's claims, staged batch and settings.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. KEYS[4] is the hash of all pipes'
-- settings.
-- Returns nothing. The pipe's sets stay, and it is safe to repeat.
--#include lib/structures/pipe_claims

redis.call('UNLINK', CLAIMS, CLAIMED)
redis.call('HDEL', STAGED, SOURCE)
redis.call('HDEL', KEYS[4], ARGV[1])
