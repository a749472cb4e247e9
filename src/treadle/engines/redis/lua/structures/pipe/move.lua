#!lua flags=allow-oom
-- Moves the members of one set into another: all of them if they are within the limits, and otherwise one piece.
-- KEYS holds the source and the target. ARGV holds the member limit and the byte limit.
-- Returns the members that moved, followed by 1 if the source has more, or else 0.
--#include lib/structures/sets

local held, members = redis.call('SCARD', KEYS[2]), all_members(1, 1, ARGV[1], ARGV[2])
local more = 0
if not members then
  members = {}
  collect_members(members, {members = $MAX_BATCH_JOBS, bytes = $MAX_BATCH_BYTES}, function(count)
    local taken = redis.call('SPOP', KEYS[1], string.format('%d', count))
    return taken, #taken < count
  end)
  with_members('SADD', KEYS[2], members, 1, #members)
  more = redis.call('EXISTS', KEYS[1])
elseif #members > 0 and held == 0 then
  redis.call('RENAME', KEYS[1], KEYS[2])
else
  with_members('SADD', KEYS[2], members, 1, #members)
  redis.call('UNLINK', KEYS[1])
end
members[#members + 1] = more
return members
