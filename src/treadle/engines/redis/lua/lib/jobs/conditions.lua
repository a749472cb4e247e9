-- Defines `check_condition`, `apply_condition`, `save_step` and `store_step`. A condition is a write that is made
-- atomically with an insert, and that can refuse it. It is a job's step, a schedule's next state, or a fence.
--#include lib/keys
--#include lib/jobs/blobs
--#include lib/jobs/records

local SCHEDULES, TICKS, FENCES = PREFIX .. 'schedules', PREFIX .. 'ticks', PREFIX .. 'fences'

local function stored_schedule(name)
  local stored = call('HGET', SCHEDULES, name)
  if stored then return cmsgpack.unpack(stored) end
end

local function may_save(step)
  local key = int(step.key)
  if step.once and call('HEXISTS', PREFIX .. 'steps:' .. key, step.name) == 1 then return false end
  if step.session then return call('HEXISTS', session_key(step.session), key) == 1 end
  local job = find(key, 'scheduled')
  return job and job.state ~= 'completed' and not (step.once and ENDED[job.state])
end

-- Returns the key of the blob that a step's stored value names, or false if the value is inline.
local function blob_of(step_value)
  return string.sub(step_value, 1, 1) == 'b' and blob_key(string.sub(step_value, 2))
end

-- Returns a false value if the condition holds. Otherwise it returns the reply that the script must give.
local function check_condition(condition, step_value)
  local refusal = condition.type == 'step' and check_blobs({blob_of(step_value)})
  if refusal then return refusal end
  if condition.type == 'fence' then
    local number, key = cmsgpack.unpack(call('HGET', FENCES, condition.source) or pack(0))
    return number >= condition.number and {key, 0}
  end
  local holds = condition.type == 'schedule' and stored_schedule(condition.name) == condition.expected
    or condition.type == 'step' and may_save(condition)
  return not holds and redis.error_reply('CONDITION failed')
end

-- Stores one step in place of any with its name. The caller must save the job, whose details this changes.
local function store_step(job, name, value)
  local steps = PREFIX .. 'steps:' .. job.key
  local old = job.details.step_blobs and call('HGET', steps, name)
  if old and blob_of(old) then call('UNLINK', blob_of(old)) end
  call('HSET', steps, name, value)
  if blob_of(value) then
    call('PERSIST', blob_of(value))
    job.details.step_blobs = true
  end
  job.details.steps = true
end

local function save_step(step, value)
  local job = load({int(step.key)})[1]
  store_step(job, step.name, value)
  save(job)
  return job
end

local function apply_condition(condition, step_value, first_job, last_job)
  if condition.type == 'fence' then
    call('HSET', FENCES, condition.source, pack(condition.number, first_job))
    return
  end
  if condition.type == 'step' then
    save_step(condition, step_value)
    return
  end
  if condition.text then
    local _, earlier_job = stored_schedule(condition.name)
    call('HSET', SCHEDULES, condition.name, pack(condition.text, last_job or earlier_job))
    call('ZADD', TICKS, int(condition.due), condition.name)
  else
    call('HDEL', SCHEDULES, condition.name)
    call('ZREM', TICKS, condition.name)
  end
  publish('work', '')
end
