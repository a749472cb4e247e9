#!lua
-- KEYS: target, sources. ARGV: most members, most bytes to copy, most bytes of the target to list.
-- Reply: nil if there is too much to copy. Otherwise the target's members, perhaps with repeats, or 0 if it held too many.
--#include sets

local copied = all_members(2, #KEYS, ARGV[1], ARGV[2])
if not copied then return false end
local held = all_members(1, 1, ARGV[1], ARGV[3])
with_members('SADD', KEYS[1], copied, 1, #copied)
if not held then return 0 end
for _, member in ipairs(copied) do held[#held + 1] = member end
return held
