#!lua flags=no-writes
-- Reads one page of members from several sets.
-- KEYS holds the sets. ARGV holds a cursor in the first set, the member limit and the byte limit.
-- Returns the members of each set that it reached, and the cursor in the last of those sets. It writes nothing.
--#include lib/structures/sets

local found, cursor, budget = {}, ARGV[1], {members = tonumber(ARGV[2]), bytes = tonumber(ARGV[3])}
for i, key in ipairs(KEYS) do
  found[i] = {}
  cursor = scan('SSCAN', key, cursor, found[i], budget)
  if budget.members <= 0 or budget.bytes <= 0 then break end
end
return {found, cursor}
