#!lua
-- Adds members to a pipe's sets, and saves the pipe's settings.
-- KEYS holds the hash of all pipes' settings, and then the sets. ARGV holds the pipe, its settings, the number of
-- members for each set, and then the members.
-- Returns how many members were new. It writes nothing if one of the sets has the wrong type.
--#include lib/structures/sets

check_sets(2)
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
local added, position = 0, #KEYS + 1
for i = 2, #KEYS do
  local last = position + ARGV[i + 1]
  added, position = added + with_members('SADD', KEYS[i], ARGV, position + 1, last), last
end
return added
