#!lua flags=allow-oom
-- KEYS: sets. ARGV: most bytes. Reply: how many of the keys it has dealt with, and how many of those existed.
--#include lib/structures/sets

local FREED_AT_ONCE = 64 -- UNLINK leaves a set with more members than this to a background thread

check_sets(1)
local existed, bytes = 0, 0
for i, key in ipairs(KEYS) do
  local count = redis.call('SCARD', key)
  if i < #KEYS and count > 0 and count <= FREED_AT_ONCE then bytes = bytes + count * #redis.call('SRANDMEMBER', key) end
  existed = existed + redis.call('UNLINK', key)
  if i == #KEYS or bytes >= tonumber(ARGV[1]) then return {i, existed} end
end
