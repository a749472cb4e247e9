#!lua
-- KEYS: all pipes' settings, then sets. ARGV: the pipe, its settings, how many members each set gets, the members.
-- Reply: how many were new.
--#include lib/structures/sets

check_sets(2)
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
local added, position = 0, #KEYS + 1
for i = 2, #KEYS do
  local last = position + ARGV[i + 1]
  added, position = added + with_members('SADD', KEYS[i], ARGV, position + 1, last), last
end
return added
