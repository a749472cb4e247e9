#!lua flags=allow-oom
-- A worker's turn. An outcome counts only if the session still holds the job.
-- ARGV: msgpack [turn, completed, settled, progress], then for each completed line its keys and its results.
--   completed: [line, count, bytes, {position: blob} or nil]
-- Reply: now, stale, more, next due time, revoked keys, expired sessions, then the three lists of `claim`.
--#include keys
--#include index
--#include jobs
--#include sessions
--#include merge
--#include claim
--#include upkeep

local turn, completed, settled, progress = unpack(cmsgpack.unpack(ARGV[1]))
local SESSION = session_key(turn.session)

local number, synced = unpack(call('HMGET', SESSION, 'number', 'synced'))
if number and tonumber(number) >= turn.number then return redis.error_reply('ERR overtaken by a later exchange') end
call('HSET', SESSION, 'number', int(turn.number))
call('ZADD', SESSIONS, int(now + turn.lease), turn.session)

local function held(key)
  local job = call('HEXISTS', SESSION, key) == 1 and load({key})[1]
  if job then job.state = 'processing' end
  return job
end

local function complete(position, line, count, bytes, blobs)
  local claims = call('HMGET', SESSION, unpack(ARGV, position + 1, position + count))
  local keys, words, blob_of, accepted = {}, {}, {}, 0
  for i = 1, count do
    if claims[i] then
      local key = ARGV[position + i]
      accepted = accepted + 1
      keys[accepted], words[2 * accepted - 1], words[2 * accepted] = key, key, ARGV[position + count + i]
      if blobs then blob_of[key] = blobs[i] end
    end
  end
  if accepted == 0 then return end
  call('HDEL', SESSION, unpack(keys))
  call('HSET', RESULTS, unpack(words))
  move(line, keys, 'processing', 'completed')
  retain(keys, bytes)
  if not blobs and call('EXISTS', DETAILS) == 0 then return end
  for i, details in ipairs(call('HMGET', DETAILS, unpack(keys))) do
    local blob = blobs and blob_of[keys[i]]
    if details or blob then
      local job = {key = keys[i], line = line, state = 'completed', details = details and cmsgpack.unpack(details) or {}}
      job.details.result_blob = blob
      if blob then call('PERSIST', PREFIX .. 'blob:' .. blob) end
      ended(job)
      save(job)
    end
  end
end

local function settle(settlement)
  local key = int(settlement.key)
  local job = held(key)
  call('HDEL', SESSION, key)
  if not job then return end
  job.details.history = settlement.history or job.details.history
  if settlement.state == 'scheduled' then job.details.due = now + (settlement.delay or 0) end
  transition(job, settlement.state)
end

local function resync(holding)
  local known, revoked, unknown = {}, {}, {}
  for _, key in ipairs(holding) do
    known[int(key)] = true
    if call('HEXISTS', SESSION, int(key)) == 0 then revoked[#revoked + 1] = key end
  end
  for _, key in ipairs(held_by(SESSION)) do
    if not known[key] and #unknown < 1000 then unknown[#unknown + 1] = key end
  end
  give_back(SESSION, unknown, '')
  -- A profile is over 64 bytes long, which also keeps the hash out of its slow, compact encoding.
  call('HSET', SESSION, 'profile', turn.profile)
  synced = #unknown < 1000 and call('HSET', SESSION, 'synced', '1')
  return revoked
end

for key, text in pairs(progress) do
  local job = held(int(key))
  if job then
    job.details.progress = text
    save(job)
  end
end
local position = 1
for _, group in ipairs(completed) do
  complete(position, unpack(group, 1, 4))
  position = position + 2 * group[2]
end
for _, settlement in ipairs(settled) do settle(settlement) end

local revoked = turn.holding and resync(turn.holding) or {}
local next_due = promote()
local more = prune(turn)
local expired = call('ZRANGE', SESSIONS, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', 0, 100)
local keys, bodies, detailed = {}, {}, {}
if synced and turn.demand.jobs > 0 then keys, bodies, detailed = claim(SESSION, turn.demand) end
return {now, not synced, more, tonumber(next_due) or false, revoked, expired, keys, bodies, detailed}
