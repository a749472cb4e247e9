#!lua flags=allow-oom
-- Moves all the members of one set into another.
-- KEYS holds the source and the target. ARGV holds the member limit and the byte limit.
-- Returns the members that moved. If the source exceeds a limit, it moves nothing and returns nil.
--#include lib/structures/sets

local held, members = redis.call('SCARD', KEYS[2]), all_members(1, 1, ARGV[1], ARGV[2])
if not members then return false end
if #members > 0 and held == 0 then
  redis.call('RENAME', KEYS[1], KEYS[2])
else
  with_members('SADD', KEYS[2], members, 1, #members)
  redis.call('UNLINK', KEYS[1])
end
return members
