#!lua flags=allow-oom
-- Deletes a limited number of the oldest completed and cancelled jobs that are past retention, and of the kept
-- unique names that have expired.
-- KEYS is as in lib/keys.lua. ARGV[1] is a `Retention` in msgpack.
-- Returns 1 if more jobs are past retention, or else nil. A job stays while a dependant may still need its result.
--#include lib/keys
--#include lib/jobs/records
--#include lib/jobs/states
--#include lib/jobs/propagate

local MAX_PRUNED, MAX_EDGES = 1000, 20

-- A pinned job is checked again after the retention age, but within these bounds of 5 seconds and an hour.
local MIN_RECHECK, MAX_RECHECK = 5e6, 3.6e9

local retention = cmsgpack.unpack(ARGV[1])

-- Returns whether a dependant may still need this job's result, and drops the edges to dependants that cannot. If the
-- job is pinned only because it has too many edges to check at once, the second result is true.
local function is_pinned(job)
  local edges = dependants_of(job.key, '', MAX_EDGES)
  for _, edge in ipairs(edges) do
    local key = string.sub(edge, #job.key + 1)
    local line = string.match(call('HGET', BODIES, key) or '', '^[^\n]+')
    if line and not call('ZSCORE', PREFIX .. 'completed:' .. line, key) then return true, false end
    call('ZREM', EDGES, edge)
  end
  return #edges == MAX_EDGES, true
end

-- Deletes finished jobs. A pinned job stays, with a timer to check it again.
local function discard(jobs)
  local free = {}
  for _, job in ipairs(jobs) do
    local pinned, unchecked = false, false
    if job.details.awaited and job.state == 'completed' then pinned, unchecked = is_pinned(job) end
    if pinned then
      if is_kept(job) then count_kept(-1, -measure_bytes({job})) end
      job.details.pinned = true
      save(job)
      set_timers({job.key}, unchecked and now or now + math.max(MIN_RECHECK, math.min(retention.age, MAX_RECHECK)))
    else
      free[#free + 1] = job
    end
  end
  delete_jobs(free)
end

-- Deletes jobs from the front of one entry of the finished list, as far as `excess` calls for. Returns how many of the
-- keys it handled. It skips jobs that were deleted or retried after the entry was made.
local function prune_keys(keys, time, excess)
  local to_delete, jobs, handled = {}, load_some(keys, excess.budget, blob_bytes)
  if excess.bytes > 0 then measure_bytes(jobs) end
  for _, job in ipairs(jobs) do
    if not excess.age and excess.jobs <= 0 and excess.bytes <= 0 then
      while keys[handled] ~= job.key do handled = handled - 1 end
      handled = handled - 1
      break
    end
    excess.budget = excess.budget - #job.body
      - (next(job.details) and #(job.details.history or '') + blob_bytes(job) or 0)
    if not next(job.details) then
      job.state = 'completed'
    elseif (job.details.revived or 0) <= time then
      read_state(job, 'completed')
    end
    if is_kept(job) then
      to_delete[#to_delete + 1] = job
      excess.jobs, excess.bytes = excess.jobs - 1, excess.bytes - (job.bytes or 0)
    end
  end
  discard(to_delete)
  return handled
end

-- Deletes the oldest finished jobs that are past a bound. Returns whether more are.
local function prune()
  local kept, budget = call('HMGET', META, 'kept_jobs', 'kept_bytes'), MAX_PRUNED
  local excess = {
    jobs = (kept[1] or 0) - retention.jobs, bytes = (kept[2] or 0) - retention.bytes, budget = $MAX_CLAIM_BYTES,
  }
  while true do
    local entry = call('LINDEX', FINISHED, '0')
    if not entry then
      if kept[1] then call('HDEL', META, 'kept_jobs', 'kept_bytes') end
      return false
    end
    local time, joined = cmsgpack.unpack(entry)
    if time > (retention.keep_after or time) then return false end
    -- The list is bounded too, for when users delete jobs as fast as they finish.
    excess.age = time <= now - retention.age or call('LLEN', FINISHED) > 2 * retention.jobs + 10000
    if not excess.age and excess.jobs <= 0 and excess.bytes <= 0 then return false end
    if budget <= 0 or excess.budget <= 0 then return true end

    local keys, most = {}, (excess.age or excess.bytes > 0) and budget or math.min(budget, excess.jobs)
    for key in string.gmatch(string.sub(joined, 1, most * KEY_WIDTH), '%d+') do keys[#keys + 1] = key end
    local count = prune_keys(keys, time, excess)
    if count * KEY_WIDTH > #joined then
      call('LPOP', FINISHED)
    else
      call('LSET', FINISHED, '0', pack(time, string.sub(joined, count * KEY_WIDTH + 1)))
    end
    budget = budget - count - 3
  end
end

local expired = call('ZRANGE', KEPT_UNTIL, '-inf', int(now), 'BYSCORE', 'LIMIT', '0', int(MAX_PRUNED))
if expired[1] then forget_names(expired) end
local more = prune() or #expired == MAX_PRUNED
propagate_changes()
flush_changes()
return more
