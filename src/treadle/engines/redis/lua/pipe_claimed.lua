#!lua flags=no-writes
-- ARGV: then ids. Reply: the members of each one's claim.
--#include pipe_claims

local reply = {}
for i = 2, #ARGV do
  local members = redis.call('HGET', CLAIMED, ARGV[i])
  reply[i - 1] = members and cmsgpack.unpack(members) or {}
end
return reply
