#!lua flags=no-writes
-- ARGV: then the most bytes, and ids. Reply: the members of each one's claim, until they reach the most bytes.
--#include lib/structures/pipe_claims

local reply, room = {}, tonumber(ARGV[2])
for i = 3, #ARGV do
  local members = redis.call('HGET', CLAIMED, ARGV[i])
  reply[i - 2], room = members and cmsgpack.unpack(members) or {}, room - #(members or '')
  if room <= 0 then break end
end
return reply
