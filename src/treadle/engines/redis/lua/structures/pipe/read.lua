#!lua flags=no-writes
-- KEYS: sets. ARGV: a cursor in the first, most members, most bytes.
-- Reply: the members of each set that was reached, and the cursor in the last of those.
--#include lib/structures/sets

local found, cursor, budget = {}, ARGV[1], {members = tonumber(ARGV[2]), bytes = tonumber(ARGV[3])}
for i, key in ipairs(KEYS) do
  found[i] = {}
  cursor = scan_set(key, cursor, found[i], budget)
  if budget.members <= 0 or budget.bytes <= 0 then break end
end
return {found, cursor}
