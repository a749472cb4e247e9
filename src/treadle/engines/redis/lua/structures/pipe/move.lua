#!lua flags=allow-oom
-- KEYS: source, target. ARGV: most members, most bytes. Reply: the members that moved, or nil if there are too many.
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
