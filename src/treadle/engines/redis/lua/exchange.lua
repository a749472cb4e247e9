#!lua flags=allow-oom
-- A worker's turn. An outcome counts only if the session still holds the job.
-- ARGV: msgpack [turn, settled, progress, lines, bytes, blobs], then the completed keys, then their results.
--   lines: [line, how many of those keys]; bytes: of their bodies and results; blobs: {position: [blob, bytes]}
-- Reply: the fields of a `Reply` in order, with the three lists of `read_claimed` for its claims.
--#include keys
--#include index
--#scope
--#include lifecycle
--#scope
--#include sessions
--#include merge
--#include gates
--#include claim
--#include upkeep

local turn, settled, progress, lines, bytes, blobs = unpack(cmsgpack.unpack(ARGV[1]), 1, 6)
local SESSION = session_key(turn.session)

local number, synced = unpack(call('HMGET', SESSION, 'number', 'synced'))
if number and tonumber(number) >= turn.number then return redis.error_reply('ERR overtaken by a later exchange') end
call('HSET', SESSION, 'number', int(turn.number))
call('ZADD', SESSIONS, int(now + turn.lease), turn.session)

local ONLY_A_LANE = string.sub(pack({lane = ''}), 1, -2)

local function end_special(key, line, packed, blob)
  if not blob and string.sub(packed, 1, #ONLY_A_LANE) == ONLY_A_LANE then return end -- it has nothing to let go of
  local details = packed and cmsgpack.unpack(packed) or {}
  local job = {key = key, line = line, state = 'processing', details = details}
  local changes = blob or details.watched or details.heads or details.steps
  let_go(job, 'completed')
  if blob then
    call('PERSIST', PREFIX .. 'blob:' .. blob[1])
    details.result_blob, details.result_bytes = blob[1], blob[2]
  end
  if changes then save(job) end
end

-- A small index is a list that each addition scans. One long member, there for a moment, makes it a real tree.
local function before_filling(indexes)
  if #indexes < 10 or call('EXISTS', unpack(indexes)) == #indexes then return {} end
  for _, index in ipairs(indexes) do call('ZADD', index, '0', LONG) end
  return indexes
end

local function complete()
  local count = (#ARGV - 1) / 2
  if count == 0 then return end
  local keys, ranked, indexes = {unpack(ARGV, 2, count + 1)}, {}, {}
  local claims = call('HMGET', SESSION, unpack(keys))
  local details = call('EXISTS', DETAILS) == 1 and call('HMGET', DETAILS, unpack(keys)) or {}
  for i, group in ipairs(lines) do
    ranked[i], indexes[i] = PREFIX .. 'aged:processing:' .. group[1], PREFIX .. 'completed:' .. group[1]
  end
  local padded = before_filling(indexes)
  local flat, results, accepted, position = call('EXISTS', unpack(ranked)) == 0, {unpack(ARGV, 2)}, 0, 0
  free_quotas(turn.session, keys)
  for _, group in ipairs(lines) do
    local line, before = group[1], accepted
    for i = position + 1, position + group[2] do
      if claims[i] then
        local key = keys[i]
        accepted = accepted + 1
        keys[accepted], results[2 * accepted - 1], results[2 * accepted] = key, key, ARGV[1 + count + i]
        if details[i] or blobs and blobs[i] then end_special(key, line, details[i], blobs and blobs[i]) end
      end
    end
    position = position + group[2]
    if accepted > before then move(line, {unpack(keys, before + 1, accepted)}, 'processing', 'completed', false, flat) end
  end
  for _, index in ipairs(padded) do call('ZREM', index, LONG) end
  if accepted == 0 then return end
  if accepted < count then keys = {unpack(keys, 1, accepted)} end
  call('HDEL', SESSION, unpack(keys))
  call('HSET', RESULTS, unpack(results, 1, 2 * accepted))
  retain(keys, accepted == count and bytes or weigh(load(keys)))
end

-- Retries of jobs that nothing else depends on are moved together.
local function settle()
  if not settled[1] then return end
  local keys, by_key, retries, saved = {}, {}, {}, {}
  for i, settlement in ipairs(settled) do
    keys[i] = int(settlement.key)
    by_key[keys[i]] = settlement
  end
  local dues, timed, soonest = {}, {}, math.huge
  for _, job in ipairs(take_back(turn.session, keys)) do
    local details, state, delay = job.details, by_key[job.key].state, by_key[job.key].delay
    details.history = by_key[job.key].history or details.history
    if state == 'scheduled' then details.due = now + (delay or 0) end
    if ENDED[state] or details.lane or details.unique or details.expires or details.revived then
      transition(job, state)
    else
      local alike = retries[state .. job.line] or {state = state, line = job.line}
      retries[state .. job.line], alike[#alike + 1] = alike, job.key
      if next(details) then saved[#saved + 1], saved[#saved + 2] = job.key, pack(details) end
      if state == 'scheduled' then
        timed[#timed + 1], dues[#timed + 1], soonest = job.key, int(details.due), math.min(soonest, details.due)
      end
    end
  end
  for _, alike in pairs(retries) do move(alike.line, alike, 'processing', alike.state) end
  if saved[1] then call('HSET', DETAILS, unpack(saved)) end
  if timed[1] then set_timers(timed, soonest, dues) end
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
complete()
settle()

local revoked = turn.holding and resync(turn.holding) or {}
fire_timers(turn)
local more = prune(turn)
more = follow_up() or more
local keys, bodies, detailed = {}, {}, {}
if synced and turn.demand.jobs > 0 then keys, bodies, detailed = claim_jobs(turn.session, turn.demand) end
wrap_up()

local next_tick, next_timer = false, false
if call('EXISTS', LANE_TIMERS, TIMERS, PREFIX .. 'ticks') > 0 then
  local lane_time = first_time(LANE_TIMERS)
  if lane_time then try_again_at(lane_time) end
  next_tick, next_timer = first_time(PREFIX .. 'ticks') or false, first_time(TIMERS)
end
local next_due = math.min(next_timer or math.huge, outlook.time or math.huge)
return {
  now, not synced, more or outlook.more or false, outlook.throttled or false, next_due < math.huge and next_due,
  next_tick, revoked, call('ZRANGE', SESSIONS, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', '0', '100'),
  keys, bodies, detailed, heard,
}
