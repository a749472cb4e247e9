#!lua
-- Stores jobs that come from another store, with their keys and states unchanged.
-- KEYS is as in lib/keys.lua. ARGV[1] holds [key, line, state, priority, details, unmet parents, step names, blobs] for
-- each job, in key order and in msgpack. Each job's stored body, result and stored step values follow.
-- Returns nothing. A job that is already here only gains the steps that it lacks, so it is safe to repeat. If a parent
-- has already ended, a later script updates its dependants.
--#include lib/keys
--#include lib/jobs/blobs
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/states
--#include lib/jobs/propagate
--#include lib/jobs/conditions
--#include lib/jobs/links

local rows = cmsgpack.unpack(ARGV[1])

-- A script cannot be rolled back, so everything that can refuse the call comes first.
for _, row in ipairs(rows) do
  for _, blob in ipairs(row[8]) do
    local refusal = check_blobs({blob_key(blob)})
    if refusal then return refusal end
  end
end

local function link(job, unmet)
  local awaited = {}
  for _, key in ipairs(unmet) do awaited[key] = true end
  for _, key in ipairs(job.details.after) do
    local parent_key = int(key)
    local parent = find(parent_key)
    if parent or awaited[key] then call('ZADD', EDGES, '0', parent_key .. job.key) end
    if parent then mark_awaited(parent) end
    if awaited[key] then
      call('ZADD', UNMET, '0', job.key .. parent_key)
      if not parent or ENDED[parent.state] or job.details.cause == key then
        call('HSET', CHANGED_PARENTS, parent_key, '')
      end
    end
  end
end

local function import_unique(job, unmet)
  local record = unique_record(job.details.unique)
  record.latest = job.key
  if ACTIVE[job.state] then record.holder = job.key end
  if job.state == 'waiting' and not unmet[1] then record.waiters[job.key] = true end
  if job.state == 'scheduled' and job.details.history then record.resting[job.key] = true end
  save_unique(job.details.unique, record)
end

local function import_job(job, result, unmet)
  local key, details, line = job.key, job.details, job.line
  if job.state == 'pending' and details.lane then job.state = 'laned' end
  last_key = math.max(last_key, tonumber(key))
  call('HSET', BODIES, key, job.body)
  if job.state == 'completed' then call('HSET', RESULTS, key, result) end
  add_to_index(job.state, line, {key}, job.scores)
  call('SADD', PREFIX .. 'lines', line)
  if not next(details) then return end
  save(job)
  local timer = timer_for(job.state, details)
  if timer then set_timers({key}, timer) end
  if details.alias then call('HSET', ALIASES, details.alias, key) end
  if details.heads then call('HSET', HEADS, details.heads, key) end
  if details.after then link(job, unmet) end
  if details.caller then link_to_caller({key}, details.caller) end
  if details.tags then add_tags(line, {key}, job.scores, job.state, details.tags) end
  if details.unique and not ENDED[job.state] then import_unique(job, unmet) end
  if job.state == 'laned' then add_to_lane(line, details.lane, {key}, job.scores) end
end

-- `first` is where the stored values of the steps start in ARGV. The blob of a step that is not needed expires.
local function import_steps(job, names, first)
  for i, name in ipairs(names) do
    if call('HEXISTS', PREFIX .. 'steps:' .. job.key, name) == 0 then store_step(job, name, ARGV[first + i - 1]) end
  end
  save(job)
end

local position, kept, kept_keys, latest_end = 2, {}, {}, 0
for _, row in ipairs(rows) do
  local key, line, state, priority, details, unmet, steps = unpack(row)
  local job = {key = int(key), line = line, state = state, details = details, body = ARGV[position]}
  if call('HEXISTS', BODIES, job.key) == 0 then
    job.scores = priority ~= 0 and {int(-priority)} or nil
    if is_kept(job) then
      kept[#kept + 1], kept_keys[#kept + 1], latest_end = job, job.key, math.max(latest_end, details.finished or now)
    end
    -- A completed job's result records when it finished.
    if state == 'completed' then details.finished = nil end
    if details.body_blob then call('PERSIST', blob_key(details.body_blob)) end
    if details.result_blob then call('PERSIST', blob_key(details.result_blob)) end
    import_job(job, ARGV[position + 1], unmet)
  end
  if steps[1] then import_steps(find(job.key), steps, position + 2) end
  position = position + 2 + #steps
end

-- The imported jobs share one entry of the finished list, with the latest of their times, so that none is pruned early.
-- The entry is no earlier than the one before it, since the list must stay in order.
if kept[1] then
  local before = cmsgpack.unpack(call('LINDEX', FINISHED, '-1') or pack(0))
  call('RPUSH', FINISHED, pack(math.max(before, math.min(latest_end, now)), table.concat(kept_keys, ' ')))
  count_kept(#kept, measure_bytes(kept))
end
flush_changes()
