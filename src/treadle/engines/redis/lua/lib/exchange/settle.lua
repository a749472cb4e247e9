-- Defines the functions that apply what a worker reports, other than the success of a plain job:
-- `complete_with_details`, `settle`, `resync` and `save_progress`.
--#include lib/keys
--#include lib/jobs/blobs
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/states
--#include lib/jobs/sessions
--#include lib/exchange/announce
--#include lib/exchange/gates
--#include lib/exchange/hints

-- Does the extra work for a completed job that has details or a result blob. The caller moves the job between indexes.
-- Returns the size of the job's output.
local function complete_with_details(key, line, packed, result, blob, results_channel)
  local details = packed and cmsgpack.unpack(packed) or {}
  local job = {key = key, line = line, state = 'processing', details = details}
  local changes = blob or details.watched or details.heads or details.steps
  hints.awaited = hints.awaited or details.watched or details.awaited
  if details.watched and announce(results_channel, key, result, blob) then
    details.watched = nil  -- so that `release_resources` does not wake the watchers again
  end
  release_resources(job, 'completed')
  if blob then
    call('PERSIST', blob_key(blob[1]))
    details.result_blob, details.result_bytes = blob[1], blob[2]
  end
  if changes then save(job) end
  return details.output_bytes or 0
end

-- Removes the interrupted attempt that a cancel has recorded for a job that never began in this session. `before` is the
-- history at the job's claim.
local function retract_attempt(job, session, before)
  local pattern = '^{"outcome":"interrupted","worker":(.-),"started":[^\n]*\n(.*)'
  local worker, after = string.match(job.details.history or '', pattern, #before + 1)
  if worker ~= cjson.encode(session) then return end
  job.details.history = #before + #after > 0 and before .. after or nil
  save(job)
end

-- Undoes the handovers of these jobs. One that the session no longer holds has been cancelled since, so its last
-- interrupted attempt in this session is one that never began.
local function decline(session, keys)
  local before_last = '^(.*){"outcome":"interrupted","worker":' .. string.gsub(cjson.encode(session), '%p', '%%%0')
  for _, job in ipairs(load(keys)) do
    local before = string.match(job.details.history or '', before_last)
    if before and call('HEXISTS', session_key(session), job.key) == 0 then retract_attempt(job, session, before) end
  end
  requeue(session, keys, '')
end

-- Applies a session's `Settlement`s, such as retries and failures. Jobs that only need moving between indexes are moved
-- in bulk.
local function settle(session, settled)
  local keys, unsettled, retries, saved = {}, {}, {}, {}
  for i, settlement in ipairs(settled) do
    keys[i] = int(settlement.key)
    unsettled[keys[i]] = settlement
  end
  local dues, timed, soonest = {}, {}, math.huge
  for _, job in ipairs(end_claims(session, keys)) do
    local settlement, details, state = unsettled[job.key], job.details, unsettled[job.key].state
    unsettled[job.key] = nil
    details.history, details.awaits = settlement.history or details.history, settlement.awaits
    for _, start in ipairs(settlement.unused_starts or {}) do refund_start(start[1], job.claimed + start[2]) end
    if state == 'scheduled' then details.due = now + (not has_awaited_step(job) and settlement.delay or 0) end
    if ENDED[state] or details.lane or details.unique or details.expires or details.revived then
      transition(job, state, settlement.failure)
    else
      local group = retries[state .. job.line] or {state = state, line = job.line}
      retries[state .. job.line], group[#group + 1] = group, job.key
      if next(details) then
        saved[#saved + 1], saved[#saved + 2] = job.key, pack(details)
        if job.key > (group.highest or '') then group.highest = job.key end
      end
      if state == 'scheduled' then
        timed[#timed + 1], dues[#timed + 1], soonest = job.key, int(details.due), math.min(soonest, details.due)
      end
    end
  end
  -- The settlements that are left are for jobs that the session no longer holds.
  for key, settlement in pairs(unsettled) do
    local job = settlement.history_at_claim and load({key})[1]
    if job then retract_attempt(job, session, settlement.history_at_claim) end
  end
  for _, group in pairs(retries) do
    move_jobs(group.line, group, 'processing', group.state)
    if group.highest then note_details(group.line, group.highest) end
  end
  if saved[1] then call('HSET', DETAILS, unpack(saved)) end
  if timed[1] then set_timers(timed, soonest, dues) end
end

-- Compares the jobs that a worker is `holding` with its session, and requeues a limited number that the worker does not
-- know of. Returns the keys that the worker must stop, and whether the two sides are now in sync.
local function resync(session, holding, profile)
  local session_hash, known, revoked, unknown = session_key(session), {}, {}, {}
  for _, key in ipairs(holding) do
    known[int(key)] = true
    if call('HEXISTS', session_hash, int(key)) == 0 then revoked[#revoked + 1] = key end
  end
  for _, key in ipairs(held_by(session)) do
    if not known[key] and #unknown < MAX_REQUEUED then unknown[#unknown + 1] = key end
  end
  requeue(session, unknown, '')
  -- A profile is over 64 bytes long, which also keeps the hash out of its slow, compact encoding.
  call('HSET', session_hash, 'profile', profile)
  local synced = #unknown < MAX_REQUEUED and call('HSET', session_hash, 'synced', '1')
  if not synced then call('HDEL', session_hash, 'synced') end
  return revoked, synced
end

-- Saves the progress of the jobs that the session still holds.
local function save_progress(session, progress)
  local session_hash = session_key(session)
  for key, text in pairs(progress) do
    local job = call('HEXISTS', session_hash, int(key)) == 1 and load({int(key)})[1]
    if job then
      job.details.progress = text
      save(job)
    end
  end
end
