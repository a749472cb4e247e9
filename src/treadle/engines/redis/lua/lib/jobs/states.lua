-- Every change of a job's state. What it means for other jobs is only noted here, and done by `follow_up`,
-- so that no job changes under a caller that has already loaded it.
--#include lib/keys
--#include lib/events
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes

local ALIASES, UNIQUES, EDGES, UNMET = PREFIX .. 'aliases', PREFIX .. 'uniques', PREFIX .. 'edges', PREFIX .. 'unmet'
local ACTIVE = {pending = true, laned = true, processing = true}

-- Unique names whose holder has let go.
local freed_uniques = {}

-- With `times`, each key has its own, and `time` is the soonest.
local function set_timers(keys, time, times)
  local first = call('ZRANGE', TIMERS, '0', '0', 'WITHSCORES')[2]
  zadd(TIMERS, keys, times, int(time))
  if not first or time < tonumber(first) then publish('work', '') end
end

-- When the engine must next look at a job, if ever. Only a job that has never run can expire.
local function timer_for(state, details)
  local expires = UNSTARTED[state] and not details.history and details.expires or nil
  return state == 'scheduled' and math.min(details.due, expires or details.due) or expires
end

-- Gives each job its `bytes`, and returns their sum.
local function measure_bytes(jobs)
  local keys, total = {}, 0
  for i, job in ipairs(jobs) do keys[i] = job.key end
  for i, result in ipairs(keys[1] and call('HMGET', RESULTS, unpack(keys)) or {}) do
    local job = jobs[i]
    job.bytes = #job.body - #job.line - 1 + #(result or '') + blob_bytes(job)
    total = total + job.bytes
  end
  return total
end

local function is_kept(job)
  return (job.state == 'completed' or job.state == 'cancelled') and not job.details.pinned
end

-- Of the jobs with one unique name, only its `holder` may be pending or running.
local function unique_record(name)
  local stored = call('HGET', UNIQUES, name)
  return stored and cmsgpack.unpack(stored) or {waiters = {}}
end

local function save_unique(name, record)
  if record.latest or record.holder or next(record.waiters) then
    call('HSET', UNIQUES, name, pack(record))
  else
    call('HDEL', UNIQUES, name)
  end
end

local function drop_steps(job)
  for _, value in ipairs(job.details.step_blobs and call('HVALS', PREFIX .. 'steps:' .. job.key) or {}) do
    if string.sub(value, 1, 1) == 'b' then call('UNLINK', PREFIX .. 'blob:' .. string.sub(value, 2)) end
  end
  call('UNLINK', PREFIX .. 'steps:' .. job.key)
  job.details.steps, job.details.step_blobs = nil, nil
end

-- Frees what a job may not keep in `state`, which is nil when it is deleted. Every ending comes through here.
local function release_resources(job, state)
  local key, details, ending = job.key, job.details, ENDED[state] or not state
  if job.state == 'laned' then
    call('ZREM', lane_index(job.line, details.lane), key)
    mark_lane_changed(job.line, details.lane)
  end
  if details.due or details.expires then call('ZREM', TIMERS, key) end
  -- The head of an ordered lane keeps its name while it backs off, or it and its successor would wait for each other.
  if details.unique and (ending or not (ACTIVE[state] or details.heads)) and not ENDED[job.state] then
    local record = unique_record(details.unique)
    if record.holder == key then record.holder, freed_uniques[details.unique] = nil, true end
    if ending then record.waiters[key] = nil end
    if ending and record.latest == key then record.latest = nil end
    save_unique(details.unique, record)
  end
  if details.awaited and (ending or ENDED[job.state]) then call('HSET', CHANGED_PARENTS, key, '') end
  if not ending then return end
  if details.watched then publish('finished', key) end
  if details.heads then
    call('HDEL', HEADS, details.heads)
    unpark(details.heads)
  end
  if details.steps and (state == 'completed' or not state) then drop_steps(job) end
  details.watched, details.heads = nil, nil
end

local function transition(job, state)
  local details = job.details
  if state == 'pending' and details.lane then state = 'laned' end
  release_resources(job, state)
  if is_kept(job) then count_kept(-1, -measure_bytes({job})) end
  -- Entries of `finished` from before `revived` are void. A job can end and be revived within one script.
  if ENDED[job.state] or details.revived then details.revived = ENDED[state] and now or now + 1 end
  local scores = move_jobs(job.line, {job.key}, job.state, state)
  job.state, details.finished = state, ENDED[state] and now or nil
  if state == 'laned' then
    zadd(lane_index(job.line, details.lane), {job.key}, scores, '0')
    mark_lane_changed(job.line, details.lane)
  end
  local timer = timer_for(state, details)
  if timer then set_timers({job.key}, timer) end
  if has_listeners and (state == 'cancelled' or state == 'failed' and details.cause) then -- no worker tells of these
    publish_job_event(state, job.line, job.key, 1, details.alias)
  end
  if state == 'cancelled' then retain({job.key}, measure_bytes({job})) end
  save(job)
end

local function acquire_unique(job)
  local record = unique_record(job.details.unique)
  record.holder = record.holder or job.key
  record.waiters[job.key] = record.holder ~= job.key or nil
  save_unique(job.details.unique, record)
  return record.holder == job.key
end

-- The edges to the jobs that this one still waits for. If one of those will not complete, also its key and state.
local function unmet_of(job)
  local unmet = job.details.after and call('ZRANGE', UNMET, '[' .. job.key, '(' .. job.key .. ':', 'BYLEX') or {}
  for _, edge in ipairs(unmet) do
    local key = string.sub(edge, #job.key + 1)
    local parent = find(key)
    if not parent or parent.state == 'failed' or parent.state == 'cancelled' then
      return unmet, tonumber(key), parent and parent.state or 'cancelled'
    end
  end
  return unmet
end

-- Gives a job that is not running the state that the facts call for.
local function resolve_state(job)
  local details, unmet, failed_parent, parent_state = job.details, unmet_of(job)
  details.cause = failed_parent
  if failed_parent then return transition(job, parent_state) end
  if unmet[1] then return transition(job, 'waiting') end
  if details.due and details.due > now then return transition(job, 'scheduled') end
  transition(job, details.unique and not acquire_unique(job) and 'waiting' or 'pending')
end

local INTERRUPTED = '{"outcome":"interrupted","worker":%s,"started":%.6f,"finished":%.6f}\n'

-- Takes a running job from its worker, which is told to stop it. The attempt goes into the job's history.
local function revoke(job)
  for _, name in ipairs(job.state == 'processing' and call('ZRANGE', SESSIONS, 0, -1) or {}) do
    local since = call('HGET', session_key(name), job.key)
    if since then
      call('HDEL', session_key(name), job.key, 'synced')
      job.details.history = (job.details.history or '') .. format(INTERRUPTED, cjson.encode(name), since / 1e6, now / 1e6)
      return publish('work', '')
    end
  end
end

local function cancel(job)
  revoke(job)
  transition(job, 'cancelled')
end

local function drop_if_empty(line)
  for _, state in ipairs(STATES) do
    if call('EXISTS', PREFIX .. state .. ':' .. line) == 1 then return end
  end
  unmark_ready(line)
  call('SREM', PREFIX .. 'lines', line)
end

-- Deletes jobs whose states are known.
local function delete_jobs(jobs)
  local keys, indexes, kept = {}, {}, {}
  for i, job in ipairs(jobs) do
    local name, details = job.state .. job.line, job.details
    keys[i], indexes[name] = job.key, indexes[name] or {state = job.state, line = job.line}
    table.insert(indexes[name], job.key)
    if is_kept(job) then kept[#kept + 1] = job end
    if next(details) then
      release_resources(job, nil)
      if details.alias then call('HDEL', ALIASES, details.alias) end
      if details.body_blob then call('UNLINK', PREFIX .. 'blob:' .. details.body_blob) end
      if details.result_blob then call('UNLINK', PREFIX .. 'blob:' .. details.result_blob) end
      if details.after then call('ZREMRANGEBYLEX', UNMET, '[' .. job.key, '(' .. job.key .. ':') end
      if details.awaited then call('ZREM', TIMERS, job.key) end
    end
  end
  if #keys == 0 then return end
  count_kept(-#kept, -measure_bytes(kept))
  for _, hash in ipairs({BODIES, RESULTS, DETAILS}) do call('HDEL', hash, unpack(keys)) end
  for _, index in pairs(indexes) do
    remove_from_index(index.state, index.line, index)
    drop_if_empty(index.line)
  end
end
