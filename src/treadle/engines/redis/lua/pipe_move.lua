#!lua flags=allow-oom
-- KEYS: source, target. Reply: the members that moved.
--#include sets

local members, held = redis.call('SMEMBERS', KEYS[1]), redis.call('SCARD', KEYS[2])
if #members > 0 and held == 0 then
  redis.call('RENAME', KEYS[1], KEYS[2])
else
  with_members('SADD', KEYS[2], members, 1, #members)
  redis.call('UNLINK', KEYS[1])
end
return members
