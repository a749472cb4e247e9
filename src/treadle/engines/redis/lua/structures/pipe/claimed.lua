#!lua flags=no-writes
-- Reads the members of claims.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. The byte limit and the claims' ids
-- follow.
-- Returns each claim's members, and stops after the claim that reaches the limit. It writes nothing.
--#include lib/structures/pipe_claims

local reply, budget = {}, tonumber(ARGV[2])
for i = 3, #ARGV do
  local members = redis.call('HGET', CLAIMED, ARGV[i])
  reply[i - 2], budget = members and cmsgpack.unpack(members) or {}, budget - #(members or '')
  if budget <= 0 then break end
end
return reply
