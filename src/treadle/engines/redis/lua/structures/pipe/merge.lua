#!lua
-- Copies the members of several sets into another.
-- KEYS holds the target and then the sources. ARGV holds the member limit, the most bytes to copy, and the most bytes
-- of the target to return.
-- Returns the target's members, perhaps with repeats, or 0 if they are too many to return. If the sources exceed a
-- limit, it copies nothing and returns nil.
--#include lib/structures/sets

local copied = all_members(2, #KEYS, ARGV[1], ARGV[2])
if not copied then return false end
local held = all_members(1, 1, ARGV[1], ARGV[3])
local added = with_members('SADD', KEYS[1], copied, 1, #copied)
if not held then return 0 end
if added == 0 then return held end
local count = #held
for i = 1, #copied do held[count + i] = copied[i] end
return held
