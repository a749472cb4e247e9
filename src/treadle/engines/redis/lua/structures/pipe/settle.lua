#!lua flags=allow-oom
-- Ends a claim, and moves its members from one set to another.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. KEYS goes on with the source and the
-- target, and ARGV with the claim's id and batch number.
-- Returns nothing. It does nothing unless the claim still has that number, so it is safe to repeat.
--#include lib/structures/pipe_claims
--#include lib/structures/sets

local id = ARGV[2]
if not is_claimed(id, ARGV[3]) then return end
check_sets(4)
for _, member in ipairs(cmsgpack.unpack(redis.call('HGET', CLAIMED, id))) do
  redis.call('SMOVE', KEYS[4], KEYS[5], member)
end
redis.call('HDEL', CLAIMS, id)
redis.call('HDEL', CLAIMED, id)
