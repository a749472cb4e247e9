#!lua flags=allow-oom
-- KEYS: then source, target. ARGV: then the id, and its claim's number.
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
