#!lua
-- Stores a pipe's claims that come from another store, and stages those that have no job yet.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. Then come each claim's id, batch
-- number, job key or 0, number of members, and members.
-- Returns nothing. Claims that are already here are skipped, so it is safe to repeat.
--#include lib/structures/pipe_claims
--#include lib/structures/staging

local undelivered, position = {}, 2
while ARGV[position] do
  local id, number, job, count = unpack(ARGV, position, position + 3)
  local members = {}
  for i = 1, tonumber(count) do members[i] = ARGV[position + 3 + i] end
  position = position + 4 + #members
  if redis.call('HSETNX', CLAIMS, id, number .. ' ' .. job) == 1 then
    redis.call('HSET', CLAIMED, id, cmsgpack.pack(members))
    if job == NO_JOB then undelivered[#undelivered + 1] = id end
  end
end
if #undelivered == 0 then return end

local claim = string.format('%d %s', stage(STAGED, SOURCE, undelivered)[1], NO_JOB)
for _, id in ipairs(undelivered) do redis.call('HSET', CLAIMS, id, claim) end
