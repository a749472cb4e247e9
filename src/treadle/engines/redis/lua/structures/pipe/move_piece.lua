#!lua flags=allow-oom
-- Moves some members of one set into another, for a set that is too large to move at once.
-- KEYS holds the source and the target. ARGV holds the member limit and the byte limit.
-- Returns the members that moved. No member is ever missing from both sets.
--#include lib/structures/sets

check_sets(1)
local members = {}
collect_members(members, {members = tonumber(ARGV[1]), bytes = tonumber(ARGV[2])}, function(count)
  local taken = redis.call('SPOP', KEYS[1], string.format('%d', count))
  return taken, #taken < count
end)
with_members('SADD', KEYS[2], members, 1, #members)
return members
