#!lua flags=no-writes
-- Reads one piece of a pipe's claims.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. Then come a cursor of HSCAN, and 1
-- to include the members.
-- Returns the next cursor, and for each claim its id, its stored value and its members. It writes nothing.
--#include lib/structures/pipe_claims
--#include lib/structures/sets

-- Scanning the hash that holds the members makes their size count towards the piece.
local members_too, found, claims = ARGV[3] == '1', {}, {}
local budget = {members = 2 * $MAX_BATCH_JOBS, bytes = $MAX_BATCH_BYTES}
local cursor = scan('HSCAN', members_too and CLAIMED or CLAIMS, ARGV[2], found, budget)
for i = 1, #found, 2 do
  local id, value = found[i], found[i + 1]
  claims[#claims + 1] = members_too and {id, redis.call('HGET', CLAIMS, id), cmsgpack.unpack(value)} or {id, value, {}}
end
return {cursor, claims}
