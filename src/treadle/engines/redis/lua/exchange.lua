#!lua flags=allow-oom
-- A worker's turn. An outcome counts only if the session still holds the job.
-- ARGV: msgpack [turn, completed, settled, progress], then for each completed line its keys and its results.
--   completed: [line, count, bytes, {position: [blob, bytes]} or nil]
-- Reply: the fields of a `Reply` in order, with the three lists of `read_claimed` for its claims.
--#include keys
--#include index
--#include lifecycle
--#include sessions
--#include merge
--#include gates
--#include claim
--#include upkeep

local turn, completed, settled, progress = unpack(cmsgpack.unpack(ARGV[1]))
local SESSION = session_key(turn.session)

local number, synced = unpack(call('HMGET', SESSION, 'number', 'synced'))
if number and tonumber(number) >= turn.number then return redis.error_reply('ERR overtaken by a later exchange') end
call('HSET', SESSION, 'number', int(turn.number))
call('ZADD', SESSIONS, int(now + turn.lease), turn.session)

local function complete(position, line, count, bytes, blobs)
  local reported = {unpack(ARGV, position + 1, position + count)}
  local claims = call('HMGET', SESSION, unpack(reported))
  local keys, words, blob_of, accepted = {}, {}, {}, 0
  for i = 1, count do
    if claims[i] then
      local key = reported[i]
      accepted = accepted + 1
      keys[accepted], words[2 * accepted - 1], words[2 * accepted] = key, key, ARGV[position + count + i]
      if blobs then blob_of[key] = blobs[i] end
    end
  end
  free_quotas(turn.session, reported)
  if accepted == 0 then return end
  call('HDEL', SESSION, unpack(keys))
  call('HSET', RESULTS, unpack(words))
  move(line, keys, 'processing', 'completed')
  for i, packed in ipairs((blobs or call('EXISTS', DETAILS) == 1) and call('HMGET', DETAILS, unpack(keys)) or {}) do
    local blob = blobs and blob_of[keys[i]]
    if packed or blob then
      local details = packed and cmsgpack.unpack(packed) or {}
      local job = {key = keys[i], line = line, state = 'processing', details = details}
      local changes = blob or details.watched or details.heads or details.steps
      let_go(job, 'completed')
      if blob then
        call('PERSIST', PREFIX .. 'blob:' .. blob[1])
        details.result_blob, details.result_bytes = blob[1], blob[2]
      end
      if changes then save(job) end
    end
  end
  retain(keys, accepted == count and bytes or weigh(load(keys)))
end

local function settle()
  local keys, by_key = {}, {}
  for i, settlement in ipairs(settled) do
    keys[i] = int(settlement.key)
    by_key[keys[i]] = settlement
  end
  for _, job in ipairs(take_back(turn.session, keys)) do
    local settlement = by_key[job.key]
    job.details.history = settlement.history or job.details.history
    if settlement.state == 'scheduled' then job.details.due = now + (settlement.delay or 0) end
    transition(job, settlement.state)
  end
end

local function resync(holding)
  local known, revoked, unknown = {}, {}, {}
  for _, key in ipairs(holding) do
    known[int(key)] = true
    if call('HEXISTS', SESSION, int(key)) == 0 then revoked[#revoked + 1] = key end
  end
  for _, key in ipairs(held_by(turn.session)) do
    if not known[key] and #unknown < MAX_GIVEN_BACK then unknown[#unknown + 1] = key end
  end
  give_back(turn.session, unknown, '')
  -- A profile is over 64 bytes long, which also keeps the hash out of its slow, compact encoding.
  call('HSET', SESSION, 'profile', turn.profile)
  synced = #unknown < MAX_GIVEN_BACK and call('HSET', SESSION, 'synced', '1')
  if not synced then call('HDEL', SESSION, 'synced') end
  return revoked
end

for key, text in pairs(progress) do
  local job = call('HEXISTS', SESSION, int(key)) == 1 and load({int(key)})[1]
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
settle()

local revoked = turn.holding and resync(turn.holding) or {}
fire_timers(turn)
local more = prune(turn)
more = follow_up() or more
local keys, bodies, detailed = {}, {}, {}
if synced and turn.demand.jobs > 0 then keys, bodies, detailed = claim_jobs(turn.session, turn.demand) end
wrap_up()

local lane_time = first_time(LANE_TIMERS)
if lane_time then try_again_at(lane_time) end
local next_due = math.min(first_time(TIMERS) or math.huge, outlook.time or math.huge)
return {
  now, not synced, more or outlook.more or false, outlook.throttled or false, next_due < math.huge and next_due,
  first_time(PREFIX .. 'ticks') or false, revoked,
  call('ZRANGE', SESSIONS, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', '0', '100'), keys, bodies, detailed, heard,
}
