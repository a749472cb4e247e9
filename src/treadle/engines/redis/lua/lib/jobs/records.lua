-- Defines the job states, the keys that hold jobs, and the functions that read and save a job, such as `load`, `find`
-- and `save`.
-- A loaded job is a table with `key`, `line`, `body` and `details`. `read_state` adds its `state` and `score`.
--#include lib/keys
--#include lib/jobs/detailed

local DETAILS, RESULTS, SESSIONS = PREFIX .. 'details', PREFIX .. 'results', PREFIX .. 'sessions'
local FINISHED, CHANGED_PARENTS = PREFIX .. 'finished', PREFIX .. 'chores'
local TIMERS, LANE_TIMERS = PREFIX .. 'timers', PREFIX .. 'lane_timers'
-- This is too long for the compact encoding of a small hash or sorted set, so adding it converts them.
local PADDING = string.rep(' ', 256)
-- This is the length of a job's key in a list, including its separator.
local KEY_WIDTH = 17
local STATES = {'pending', 'processing', 'completed', 'scheduled', 'waiting', 'laned', 'failed', 'cancelled'}
local ENDED = {completed = true, failed = true, cancelled = true}
local UNSTARTED = {scheduled = true, waiting = true, pending = true, laned = true}

local function session_key(name)
  return PREFIX .. 'session:' .. name
end

-- Returns the jobs that exist among `keys`, in order.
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

-- Works like `load`, but stops after the job that uses up `budget` bytes. It counts each job's stored text and whatever
-- `extra(job)` adds. Returns the jobs, and how many of the keys it handled.
local function load_some(keys, budget, extra)
  local jobs, first, page = {}, 1, 8
  while first <= #keys do
    local last = math.min(first + page - 1, #keys)
    for _, job in ipairs(load({unpack(keys, first, last)})) do
      jobs[#jobs + 1], budget = job, budget - #job.body - #(job.details.history or '') - (extra and extra(job) or 0)
      if budget <= 0 then
        while keys[first] ~= job.key do first = first + 1 end
        return jobs, first
      end
    end
    first, page = last + 1, math.min(4 * page, 128)
  end
  return jobs, #keys
end

-- Returns the size of what a job stores in keys of its own, apart from its steps.
local function blob_bytes(job)
  return (job.details.body_bytes or 0) + (job.details.result_bytes or 0) + (job.details.output_bytes or 0)
end

-- Sets a job's `state` and `score` by finding the index that holds it, trying the `likely` state first. Returns the
-- job, or nil if no index holds it.
local function read_state(job, likely)
  for i = likely and 0 or 1, #STATES do
    local state = STATES[i] or likely
    job.score = call('ZSCORE', PREFIX .. state .. ':' .. job.line, job.key)
    if job.score then
      job.state = state
      return job
    end
  end
end

local function find(key, likely)
  local job = key and load({key})[1]
  return job and read_state(job, likely)
end

local function save(job)
  if next(job.details) then
    call('HSET', DETAILS, job.key, pack(job.details))
    note_details(job.line, job.key)
  else
    call('HDEL', DETAILS, job.key)
  end
end

-- Adjusts the totals of finished jobs and their bytes, which retention is measured against.
local function count_kept(jobs, bytes)
  call('HINCRBY', META, 'kept_jobs', int(jobs))
  call('HINCRBY', META, 'kept_bytes', int(bytes))
end

-- Adds jobs that have just finished to the list that pruning works through.
local function retain(keys, bytes)
  call('RPUSH', FINISHED, pack(now, table.concat(keys, ' ')))
  count_kept(#keys, bytes)
end
