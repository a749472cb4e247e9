-- Reading jobs, and every change of state. A job is a table: key, line, details, and once probed, state and score.

local DETAILS, RESULTS, ALIASES = PREFIX .. 'details', PREFIX .. 'results', PREFIX .. 'aliases'
local TIMERS, SESSIONS, FINISHED = PREFIX .. 'timers', PREFIX .. 'sessions', PREFIX .. 'finished'
local STATES = {'pending', 'processing', 'completed', 'scheduled', 'failed', 'cancelled', 'waiting'}
local ENDED = {completed = true, failed = true, cancelled = true}

local function session_key(name)
  return PREFIX .. 'session:' .. name
end

-- Takes jobs out of an index and returns their scores.
local function leave(state, line, keys)
  local index, aged, scores = PREFIX .. state .. ':' .. line, PREFIX .. 'aged:' .. state .. ':' .. line, nil
  if call('EXISTS', aged) == 1 and call('ZREM', aged, unpack(keys)) > 0 then
    scores = call('ZMSCORE', index, unpack(keys))
  end
  call('ZREM', index, unpack(keys))
  return scores
end

local function move(line, keys, from, to)
  enter(to, line, keys, leave(from, line, keys))
end

local function withdraw(line)
  local queue = queue_of(line)
  call('SREM', PREFIX .. 'ready:' .. queue, line)
  if call('EXISTS', PREFIX .. 'ready:' .. queue) == 0 then call('ZREM', PREFIX .. 'ready', queue) end
end

local function drop_if_empty(line)
  for _, state in ipairs(STATES) do
    if call('EXISTS', PREFIX .. state .. ':' .. line) == 1 then return end
  end
  withdraw(line)
  call('SREM', PREFIX .. 'lines', line)
end

-- Those of the jobs that exist, in order.
local function load(keys)
  if #keys == 0 then return {} end
  local jobs, bodies, details = {}, call('HMGET', BODIES, unpack(keys)), call('HMGET', DETAILS, unpack(keys))
  for i, body in ipairs(bodies) do
    local stop = body and string.find(body, '\n', 1, true)
    if stop then
      jobs[#jobs + 1] = {
        key = keys[i], line = string.sub(body, 1, stop - 1), body = body,
        details = details[i] and cmsgpack.unpack(details[i]) or {},
      }
    end
  end
  return jobs
end

-- A job's state is the index that holds it.
local function probe(job)
  for _, state in ipairs(STATES) do
    job.score = call('ZSCORE', PREFIX .. state .. ':' .. job.line, job.key)
    if job.score then
      job.state = state
      return job
    end
  end
end

local function find(key)
  local job = load({key})[1]
  return job and probe(job)
end

local function save(job)
  if next(job.details) then
    call('HSET', DETAILS, job.key, pack(job.details))
  else
    call('HDEL', DETAILS, job.key)
  end
end

local function set_timers(keys, due)
  local first = call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2]
  zadd(TIMERS, keys, nil, int(due))
  if not first or due < tonumber(first) then publish('work', '') end
end

-- The session that holds a running job, and since when.
local function owner(key)
  for _, name in ipairs(call('ZRANGE', SESSIONS, 0, -1)) do
    local since = call('HGET', session_key(name), key)
    if since then return name, since end
  end
end

-- Takes a job from whatever was to move it on: its timer, or its worker, which is told to stop.
local function detach(job)
  if job.state == 'scheduled' then call('ZREM', TIMERS, job.key) end
  local name = job.state == 'processing' and owner(job.key)
  if name then
    call('HDEL', session_key(name), job.key, 'synced')
    publish('work', '')
  end
end

local function retain(keys, bytes)
  call('RPUSH', FINISHED, pack(now, bytes, table.concat(keys, ' ')))
  call('HINCRBY', META, 'kept_jobs', int(#keys))
  call('HINCRBY', META, 'kept_bytes', int(bytes))
end

-- Every way for a job with details to end comes through here.
local function ended(job)
  if job.details.watched then publish('finished', job.key) end
  job.details.watched, job.details.finished = nil, now
end

local function transition(job, state)
  move(job.line, {job.key}, job.state, state)
  job.state = state
  if state == 'scheduled' then set_timers({job.key}, job.details.due) end
  if ENDED[state] then ended(job) end
  if state == 'cancelled' then retain({job.key}, #job.body + (job.details.body_bytes or 0)) end
  save(job)
end

local function cancel(job)
  detach(job)
  transition(job, 'cancelled')
end

-- Deletes jobs whose states are known.
local function forget(jobs)
  local keys, indexes = {}, {}
  for i, job in ipairs(jobs) do
    keys[i] = job.key
    local name = job.state .. job.line
    indexes[name] = indexes[name] or {state = job.state, line = job.line}
    table.insert(indexes[name], job.key)
    local details = job.details
    if details.alias then call('HDEL', ALIASES, details.alias) end
    if details.body_blob then call('UNLINK', PREFIX .. 'blob:' .. details.body_blob) end
    if details.result_blob then call('UNLINK', PREFIX .. 'blob:' .. details.result_blob) end
    if not ENDED[job.state] then ended(job) end
  end
  if #keys == 0 then return end
  for _, hash in ipairs({BODIES, RESULTS, DETAILS}) do call('HDEL', hash, unpack(keys)) end
  for _, index in pairs(indexes) do
    leave(index.state, index.line, index)
    drop_if_empty(index.line)
  end
end
