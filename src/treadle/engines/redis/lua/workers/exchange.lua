#!lua flags=allow-oom
-- Records a worker's finished jobs, renews its lease, fires due timers and claims new jobs, in one atomic call.
-- KEYS is as in lib/keys.lua. ARGV[1] is [`Exchange`, settlements, progress, lines, bytes, inbox, results channel, blobs]
-- in msgpack. ARGV[2] holds the keys of the completed jobs as JSON strings, and their results follow. Of those completed
-- jobs, `lines` gives [line, number of jobs] in order, `bytes` is the size of their bodies and results, and `blobs` is
-- {position: [blob, bytes]} or nil. `Channels` in listener.py explains the two channels.
-- Returns the fields of a `Reply` in order. Its claims are the three lists of `read_claimed`, with the keys joined by
-- commas.
-- An outcome counts only if the session still holds the job. A call is refused if the session has made a later one, and
-- a session that is out of sync claims nothing.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/exchange/announce
--#include lib/exchange/hints
--#include lib/exchange/slow_path
--#include lib/exchange/claim
--#include lib/exchange/offer

local request, settled, progress, lines, bytes, inbox, results_channel, blobs = unpack(cmsgpack.unpack(ARGV[1]), 1, 8)
local SESSION = session_key(request.session)

local number, synced, offer, handed = unpack(call('HMGET', SESSION, 'number', 'synced', 'offer', 'handed'))
if number and tonumber(number) >= request.number then return redis.error_reply('ERR overtaken by a later exchange') end
call('HSET', SESSION, 'number', int(request.number))
call('ZADD', SESSIONS, int(now + request.lease), request.session)

-- Returns the time of the earliest entry in a sorted set of timers, or nil.
local function first_time(timers)
  return tonumber(call('ZRANGE', timers, '0', '0', 'WITHSCORES')[2])
end

-- Prepares many indexes for additions, and returns those from which the caller must remove `PADDING`. Redis stores a
-- small sorted set as a list that each addition scans, and one long member makes Redis convert it to a skip list.
local function pad_indexes(indexes)
  if #indexes < 10 or call('EXISTS', unpack(indexes)) == #indexes then return {} end
  for _, index in ipairs(indexes) do call('ZADD', index, '0', PADDING) end
  return indexes
end

-- Packed details start with their number of fields and then the first field's name, so these prefixes spare the
-- unpacking. The two names are equally long.
local ONLY_A_LANE, ONLY_TAGS = string.sub(pack({lane = ''}), 1, -2), string.sub(pack({tags = ''}), 1, -2)
local last_harmless

-- Whether a job with these packed details may hold something. One whose only detail is its lane or its tags does not.
local function may_hold_resources(packed)
  local start = string.sub(packed, 1, #ONLY_A_LANE)
  if start == ONLY_A_LANE or start == ONLY_TAGS then last_harmless = packed end
  return packed ~= last_harmless
end

local ONLY_WATCHED = pack({watched = true})

-- Marks the reported jobs as completed and stores their results, if the session still holds them.
local function complete()
  local count, words = #ARGV - 2, ARGV
  if count == 0 then return end
  local keys, names, prioritized, indexes = cjson.decode(ARGV[2]), {}, {}, {}
  for i, group in ipairs(lines) do
    local line = group[1]
    names[i], prioritized[i], indexes[i] = line, PREFIX .. 'aged:processing:' .. line, PREFIX .. 'completed:' .. line
  end
  local claims = call('HMGET', SESSION, unpack(keys))
  local details = may_have_details(keys, names) and call('HMGET', DETAILS, unpack(keys)) or {}
  local padded = pad_indexes(indexes)
  local flat, results, accepted, position = call('EXISTS', unpack(prioritized)) == 0, {}, 0, 0
  if call('EXISTS', PREFIX .. 'holds:' .. request.session) == 1 then
    load_slow_path().free_quotas(request.session, keys)
  end
  for _, group in ipairs(lines) do
    local line, before = group[1], accepted
    for i = position + 1, position + group[2] do
      if claims[i] then
        local key, result, blob = keys[i], words[2 + i], blobs and blobs[i]
        accepted = accepted + 1
        keys[accepted], results[2 * accepted - 1], results[2 * accepted] = key, key, result
        if details[i] == ONLY_WATCHED and announce(results_channel, key, result, blob) then
          hints.awaited = true
          call('HDEL', DETAILS, key)
        elseif blob or details[i] and details[i] ~= last_harmless and may_hold_resources(details[i]) then
          bytes = bytes + load_slow_path().complete_with_details(key, line, details[i], result, blob, results_channel)
        end
      end
    end
    position = position + group[2]
    if accepted > before then
      move_jobs(line, {unpack(keys, before + 1, accepted)}, 'processing', 'completed', false, flat)
    end
  end
  for _, index in ipairs(padded) do call('ZREM', index, PADDING) end
  if accepted == 0 then return end
  if accepted < count then keys = {unpack(keys, 1, accepted)} end
  call('HDEL', SESSION, unpack(keys))
  call('HSET', RESULTS, unpack(results))
  retain(keys, accepted == count and bytes or load_slow_path().measure_bytes(load(keys)))
end

-- First, take back the handovers that the worker has declined, and apply what it reports.
if offer then end_offer(request, number, handed) end
if next(progress) then load_slow_path().save_progress(request.session, progress) end
complete()
if settled[1] then load_slow_path().settle(request.session, settled) end
local revoked = {}
if request.holding then revoked, synced = load_slow_path().resync(request.session, request.holding, request.profile) end

-- Next, release the jobs whose timers are due or whose parents have changed.
local timed = call('EXISTS', TIMERS, LANE_TIMERS, PREFIX .. 'ticks', PREFIX .. 'paused_lanes') > 0
local timer, lane_timer = timed and first_time(TIMERS), timed and first_time(LANE_TIMERS)
local pause_end = timed and first_time(PREFIX .. 'paused_lanes') or math.huge
if math.min(timer or math.huge, lane_timer or math.huge, pause_end) <= now then load_slow_path().fire_timers() end
if (slow_path or next(freed_uniques) or call('EXISTS', CHANGED_PARENTS) == 1) and load_slow_path().propagate_changes() then
  hints.more = true
end

-- Then claim new jobs. Only the slow path caches changes or sets timers.
local keys, bodies, detailed = {}, {}, {}
if synced and request.demand.jobs > 0 then keys, bodies, detailed = claim_jobs(request.session, request.demand) end
if synced and request.offer_for then make_offer(request, #keys, inbox) end
if slow_path then
  slow_path.flush_changes()
  timer, lane_timer = first_time(TIMERS), first_time(LANE_TIMERS)
  if pause_end <= now then pause_end = first_time(PREFIX .. 'paused_lanes') or math.huge end
end

-- Last, work out when the worker should ask again, and list the sessions whose leases have expired.
if lane_timer then try_again_at(lane_timer) end
local next_due = math.min(timer or math.huge, hints.time or math.huge, pause_end)
local expired = call('ZRANGE', SESSIONS, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', '0', '100')
return {
  now, not synced, hints.more or false, hints.throttled or false, next_due < math.huge and next_due,
  timed and first_time(PREFIX .. 'ticks') or false, revoked, expired,
  table.concat(keys, ','), bodies, detailed, has_listeners,
  hints.cut or false, hints.stopped_after or false, hints.awaited or false,
}
