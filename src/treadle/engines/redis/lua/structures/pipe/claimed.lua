#!lua flags=no-writes
-- ARGV: then the most bytes, and ids. Reply: the members of each one's claim, until they reach the most bytes.
--#include lib/structures/pipe_claims

local reply, budget = {}, tonumber(ARGV[2])
for i = 3, #ARGV do
  local members = redis.call('HGET', CLAIMED, ARGV[i])
  reply[i - 2], budget = members and cmsgpack.unpack(members) or {}, budget - #(members or '')
  if budget <= 0 then break end
end
return reply
