#!lua flags=allow-oom
-- Deletes sets, and stops early once it has freed about as many bytes as the limit.
-- KEYS holds the sets, and ARGV[1] is the byte limit.
-- Returns how many of the keys it handled, and how many of those existed. It deletes nothing if a key is not a set.
--#include lib/structures/sets

-- UNLINK leaves a set with more members than this to a background thread.
local FREED_AT_ONCE = 64

check_sets(1)
local existed, bytes = 0, 0
for i, key in ipairs(KEYS) do
  local count = redis.call('SCARD', key)
  if i < #KEYS and count > 0 and count <= FREED_AT_ONCE then bytes = bytes + count * #redis.call('SRANDMEMBER', key) end
  existed = existed + redis.call('UNLINK', key)
  if i == #KEYS or bytes >= tonumber(ARGV[1]) then return {i, existed} end
end
