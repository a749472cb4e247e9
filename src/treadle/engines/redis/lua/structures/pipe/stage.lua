-- Claims members of a pipe for new jobs, and stages the ids of those claims as a batch.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. KEYS goes on with each offer's
-- source and target, and ARGV with each offer's id, number of members, and members.
-- Returns the batch's number, its ids and each id's members, or nil if it accepted no offer.
-- An offer is accepted only if its id has no claim and its source has all its members, which then move to its target.
-- If a batch is staged already, it returns that batch and changes nothing.
-- It has no shebang line, so a full server refuses it only at its first write, and still lets an export read the batch.
--#include lib/structures/pipe_claims
--#include lib/structures/sets
--#include lib/structures/staging

local function with_claimed_members(batch)
  local claimed = {}
  for i, id in ipairs(batch[2]) do
    local members = redis.call('HGET', CLAIMED, id)
    claimed[i] = members and cmsgpack.unpack(members) or {}
  end
  return {batch[1], batch[2], claimed}
end

local earlier = staged(STAGED, SOURCE)
if earlier then return with_claimed_members(earlier) end
check_sets(4)

local function holds_all(key, members)
  for _, member in ipairs(members) do
    if redis.call('SISMEMBER', key, member) == 0 then return false end
  end
  return true
end

local ids, position = {}, 2
for i = 4, #KEYS, 2 do
  local id, members = ARGV[position], {}
  for j = 1, tonumber(ARGV[position + 1]) do members[j] = ARGV[position + 1 + j] end
  position = position + 2 + #members
  if redis.call('HEXISTS', CLAIMS, id) == 0 and holds_all(KEYS[i], members) then
    redis.call('HSET', CLAIMED, id, cmsgpack.pack(members))
    with_members('SADD', KEYS[i + 1], members, 1, #members)
    with_members('SREM', KEYS[i], members, 1, #members)
    ids[#ids + 1] = id
  end
end
if #ids == 0 then return false end

local batch = stage(STAGED, SOURCE, ids)
for _, id in ipairs(ids) do redis.call('HSET', CLAIMS, id, string.format('%d %s', batch[1], NO_JOB)) end
return with_claimed_members(batch)
