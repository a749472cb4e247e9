#!lua flags=allow-oom
-- KEYS: source, target. ARGV: most members, most bytes. Reply: the members that moved.
--#include lib/structures/sets

check_sets(1)
local members = {}
collect_members(members, {members = tonumber(ARGV[1]), bytes = tonumber(ARGV[2])}, function(count)
  local taken = redis.call('SPOP', KEYS[1], string.format('%d', count))
  return taken, #taken < count
end)
with_members('SADD', KEYS[2], members, 1, #members)
return members
