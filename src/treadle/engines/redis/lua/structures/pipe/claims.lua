#!lua flags=no-writes
-- Reads one piece of a pipe's claims.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. Then come a cursor of HSCAN, and 1
-- to include the members.
-- Returns the next cursor, a list of each id followed by its claim, and each claim's members if they were asked for. It
-- writes nothing.
--#include lib/structures/pipe_claims
--#include lib/structures/sets

local found, budget = {}, {members = 2 * $MAX_BATCH_JOBS, bytes = $MAX_BATCH_BYTES}
if ARGV[3] ~= '1' then return {scan('HSCAN', CLAIMS, ARGV[2], found, budget), found, {}} end

-- Scanning the hash that holds the members makes their size count towards the piece.
local cursor, members = scan('HSCAN', CLAIMED, ARGV[2], found, budget), {}
for i = 2, #found, 2 do
  members[i / 2] = cmsgpack.unpack(found[i])
  found[i] = redis.call('HGET', CLAIMS, found[i - 1])
end
return {cursor, found, members}
