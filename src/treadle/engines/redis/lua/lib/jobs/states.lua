-- Defines the changes of a job's state: `transition`, `resolve_state`, `revoke`, `cancel` and `delete_jobs`, and their
-- helpers.
-- These functions only record that other jobs are affected. `propagate_changes` updates those jobs afterwards, so that
-- no job changes under a caller that has already loaded it.
--#include lib/keys
--#include lib/jobs/blobs
--#include lib/events
--#include lib/jobs/detailed
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/failures

local ALIASES, UNIQUES, EDGES, UNMET = PREFIX .. 'aliases', PREFIX .. 'uniques', PREFIX .. 'edges', PREFIX .. 'unmet'
local TAGS, KEPT_NAMES, KEPT_UNTIL = PREFIX .. 'tags', PREFIX .. 'kept_names', PREFIX .. 'kept_until'
local ACTIVE = {pending = true, laned = true, processing = true}

local function mark_awaited(job)
  if not job.details.awaited then
    job.details.awaited = true
    save(job)
  end
end

-- Sets the jobs' timers to `time`, and wakes the workers if no timer is sooner. If `times` is given, each job has its
-- own time and `time` is the soonest of them.
local function set_timers(keys, time, times)
  local first = call('ZRANGE', TIMERS, '0', '0', 'WITHSCORES')[2]
  zadd(TIMERS, keys, times, int(time))
  if not first or time < tonumber(first) then publish('work', '') end
end

-- Returns when a job in this state falls due or expires, or nil if never. Only a job that has never run can expire.
local function timer_for(state, details)
  local expires = UNSTARTED[state] and not details.history and details.expires or nil
  return state == 'scheduled' and math.min(details.due, expires or details.due) or expires
end

-- Sets each job's `bytes` to the size of its body, result and output, and returns their sum.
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

-- Returns whether the job counts towards the totals of retention.
local function is_kept(job)
  return (job.state == 'completed' or job.state == 'cancelled') and not job.details.pinned
end

-- Returns the record of a unique name. Among the jobs with that name, only the `holder` may be pending or running. The
-- `waiters` wait for the name, and `latest` is the job that a new request may merge into. Those that are `resting` have
-- given the name up for a backoff or a sleep. Format 1 did not list them.
local function unique_record(name)
  local stored = call('HGET', UNIQUES, name)
  local record = stored and cmsgpack.unpack(stored) or {waiters = {}}
  record.resting = record.resting or {}
  return record
end

-- Returns the tag that a job with this unique name waits for, if the job is a tag's end.
local function tag_of_end(name)
  return string.match(name, '^$TAG_END\t([^\t]*)')
end

local function save_unique(name, record)
  local is_used, tag = record.latest or record.holder or next(record.waiters) or next(record.resting), tag_of_end(name)
  if is_used then call('HSET', UNIQUES, name, pack(record)) else call('HDEL', UNIQUES, name) end
  if tag then call(is_used and 'SADD' or 'SREM', PREFIX .. 'tag_ends:' .. tag, name) end
end

-- Returns whether no other job may take a unique name now. The name of a tag's end is taken while that tag is busy.
local function is_taken(name, record)
  local tag = tag_of_end(name)
  return record.holder or tag and call('HEXISTS', PREFIX .. 'tag:' .. tag, '') == 1
end

local function keep_name(name, key, time)
  call('HSET', KEPT_NAMES, name, key)
  call('ZADD', KEPT_UNTIL, int(time), name)
end

local function forget_names(names)
  call('HDEL', KEPT_NAMES, unpack(names))
  call('ZREM', KEPT_UNTIL, unpack(names))
end

-- Returns whether a job has any of the steps that it awaits.
local function has_awaited_step(job)
  for _, name in ipairs(job.details.awaits or {}) do
    if call('HEXISTS', PREFIX .. 'steps:' .. job.key, name) == 1 then return true end
  end
end

local function drop_steps(job)
  for _, value in ipairs(job.details.step_blobs and call('HVALS', PREFIX .. 'steps:' .. job.key) or {}) do
    if string.sub(value, 1, 1) == 'b' then call('UNLINK', blob_key(string.sub(value, 2))) end
  end
  call('UNLINK', PREFIX .. 'steps:' .. job.key)
  job.details.steps, job.details.step_blobs = nil, nil
end

-- Frees whatever a job may not keep in its new `state`, which is nil when the job is being deleted. That covers its
-- place in a lane, its timer, its unique name, its steps and its group of failures. It also records that its dependants
-- need updating.
local function release_resources(job, state)
  local key, details, ending = job.key, job.details, ENDED[state] or not state
  if job.state == 'laned' then
    call('ZREM', lane_index(job.line, details.lane), key)
    mark_lane_changed(job.line, details.lane)
  end
  if details.due or details.expires then call('ZREM', TIMERS, key) end
  if details.group then unfile_failure(job) end
  -- The head of an ordered lane keeps its unique name while it waits for a retry. Otherwise the next job would take
  -- the name, and the two would wait for each other.
  if details.unique and (ending or not (ACTIVE[state] or details.heads)) and not ENDED[job.state] then
    local record = unique_record(details.unique)
    if record.holder == key then record.holder, freed_uniques[details.unique] = nil, true end
    record.resting[key] = not ending and details.history and state == 'scheduled' or nil
    if ending then record.waiters[key] = nil end
    if ending and record.latest == key then record.latest = nil end
    save_unique(details.unique, record)
  end
  if details.awaited and job.state == 'cancelled' and not state and call('HEXISTS', CHANGED_PARENTS, key) == 0 then
    -- Its dependants know of the cancel. Updating them would cancel a child again that has been retried.
    call('ZREMRANGEBYLEX', EDGES, '(' .. key, '(' .. key .. ':')
  elseif details.awaited and (ending or ENDED[job.state]) then
    call('HSET', CHANGED_PARENTS, key, '')
  end
  if not ending then return end
  if details.unique_for and state == 'completed' then keep_name(details.unique, key, now + details.unique_for) end
  if details.watched then publish('finished', key) end
  if details.heads then
    call('HDEL', HEADS, details.heads)
    unpark(details.heads)
  end
  if details.steps and (state == 'completed' or not state) then drop_steps(job) end
  details.watched, details.heads = nil, nil
end

-- Moves a job from `job.state` to `state`, frees what it no longer needs, and saves it. `failure` is as in a
-- `Settlement`.
local function transition(job, state, failure)
  local details = job.details
  if state == 'pending' and details.lane then state = 'laned' end
  release_resources(job, state)
  if is_kept(job) then count_kept(-1, -measure_bytes({job})) end
  -- Pruning ignores entries of the finished list from before `revived`. A job can end and be retried within one
  -- script, when `now` does not change, so a retry adds 1.
  if ENDED[job.state] or details.revived then details.revived = ENDED[state] and now or now + 1 end
  local scores = move_jobs(job.line, {job.key}, job.state, state)
  job.state, details.finished = state, ENDED[state] and now or nil
  if state == 'laned' then add_to_lane(job.line, details.lane, {job.key}, scores) end
  local timer = timer_for(state, details)
  if timer then set_timers({job.key}, timer) end
  -- Workers publish the events of other endings, but no worker sees these.
  if has_listeners and (state == 'cancelled' or state == 'failed' and details.cause) then
    publish_job_event(state, job.line, job.key, 1, details.alias)
  end
  if state == 'failed' then file_failure(job, string.match(job.line, '\t(.*)') .. '\t' .. (failure or ''), now) end
  if state == 'cancelled' then retain({job.key}, measure_bytes({job})) end
  save(job)
end

-- Makes the job the holder of its unique name, or else a waiter. Returns whether it is the holder.
local function acquire_unique(job)
  local record = unique_record(job.details.unique)
  if not is_taken(job.details.unique, record) then record.holder = job.key end
  record.latest = record.latest or job.key
  record.waiters[job.key] = record.holder ~= job.key or nil
  save_unique(job.details.unique, record)
  return record.holder == job.key
end

-- Returns the edges to the parents that a job still waits for. If one of those has failed, been cancelled or been
-- deleted, it also returns that parent's key and the state that the job must take.
local function unmet_of(job)
  local unmet = job.details.after and call('ZRANGE', UNMET, '[' .. job.key, '(' .. job.key .. ':', 'BYLEX') or {}
  for _, edge in ipairs(job.details.tolerant and {} or unmet) do
    local key = string.sub(edge, #job.key + 1)
    local parent = find(key)
    if not parent or parent.state == 'failed' or parent.state == 'cancelled' then
      return unmet, tonumber(key), parent and parent.state or 'cancelled'
    end
  end
  return unmet
end

-- Moves a job that is not running to the state that its parents, due time and unique name call for.
local function resolve_state(job)
  local details, unmet, failed_parent, parent_state = job.details, unmet_of(job)
  details.cause = failed_parent
  if failed_parent then return transition(job, parent_state) end
  if unmet[1] then return transition(job, 'waiting') end
  if details.due and details.due > now then return transition(job, 'scheduled') end
  transition(job, details.unique and not acquire_unique(job) and 'waiting' or 'pending')
end

local INTERRUPTED = '{"outcome":"interrupted","worker":%s,"started":%.6f,"finished":%.6f}\n'

-- Takes a running job from its session, and records the attempt in the job's history. The session is marked as out of
-- sync, so its worker learns that it must stop the job.
local function revoke(job)
  for _, name in ipairs(job.state == 'processing' and call('ZRANGE', SESSIONS, 0, -1) or {}) do
    local since = call('HGET', session_key(name), job.key)
    if since then
      call('HDEL', session_key(name), job.key)
      call('HDEL', session_key(name), 'synced') -- Its next exchange is stale, and the one after that revokes the job.
      job.details.history = (job.details.history or '')
        .. format(INTERRUPTED, cjson.encode(name), since / 1e6, now / 1e6)
      return publish('work', '') -- This wakes every worker, so that the exchange comes at once.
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
  call('ZREM', DETAILED, line)
end

-- Deletes jobs and everything stored for them. Each job's `state` must have been read.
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
      if details.body_blob then call('UNLINK', blob_key(details.body_blob)) end
      if details.result_blob then call('UNLINK', blob_key(details.result_blob)) end
      if details.output_bytes then call('UNLINK', PREFIX .. 'output:' .. job.key) end
      if details.after then call('ZREMRANGEBYLEX', UNMET, '[' .. job.key, '(' .. job.key .. ':') end
      if details.awaited then call('ZREM', TIMERS, job.key) end
    end
  end
  if #keys == 0 then return end
  count_kept(-#kept, -measure_bytes(kept))
  for _, index in pairs(indexes) do
    move_in_tags(index.line, index, remove_from_index(index.state, index.line, index), index.state, nil)
    drop_if_empty(index.line)
  end
  for _, hash in ipairs({BODIES, RESULTS, DETAILS, TAGS}) do call('HDEL', hash, unpack(keys)) end
end
