-- Work that rides on exchanges, a bounded piece at a time.

local MAX_PROMOTED, MAX_PRUNED = 500, 1000

-- Makes due jobs pending, and returns when the next one is due.
local function promote()
  local first = call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2]
  if not first or tonumber(first) > now then return first end
  local keys, by_line = call('ZRANGE', TIMERS, '-inf', int(now), 'BYSCORE', 'LIMIT', 0, MAX_PROMOTED), {}
  call('ZREM', TIMERS, unpack(keys))
  for _, job in ipairs(load(keys)) do
    by_line[job.line] = by_line[job.line] or {}
    table.insert(by_line[job.line], job.key)
  end
  for line, due in pairs(by_line) do move(line, due, 'scheduled', 'pending') end
  return call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2]
end

local function prune_keys(keys, time)
  local jobs = {}
  for _, job in ipairs(load(keys)) do
    if not next(job.details) then
      job.state = 'completed'
      jobs[#jobs + 1] = job
    elseif (job.details.retried or 0) < time and probe(job) then -- if retried since, a later entry has it
      jobs[#jobs + 1] = job
    end
  end
  forget(jobs)
end

-- Deletes the oldest finished jobs that are past a bound. Returns whether more are.
local function prune(turn)
  local kept, room = call('HMGET', META, 'kept_jobs', 'kept_bytes'), MAX_PRUNED
  local extra_jobs, extra_bytes = (kept[1] or 0) - turn.keep_jobs, (kept[2] or 0) - turn.keep_bytes
  while true do
    local entry = call('LINDEX', FINISHED, 0)
    if not entry then return false end
    local time, bytes, joined = cmsgpack.unpack(entry)
    local expired = time <= now - turn.keep_age
    if not expired and extra_jobs <= 0 and extra_bytes <= 0 then return false end
    if room <= 0 then return true end

    local keys = {}
    for key in string.gmatch(joined, '%d+') do keys[#keys + 1] = key end
    local count = math.min(#keys, expired and #keys or math.max(extra_jobs, math.ceil(#keys * extra_bytes / bytes)))
    local freed = math.floor(bytes * count / #keys)
    if count == #keys then
      call('LPOP', FINISHED)
    else
      call('LSET', FINISHED, 0, pack(time, bytes - freed, table.concat(keys, ' ', count + 1)))
    end
    prune_keys({unpack(keys, 1, count)}, time)
    call('HINCRBY', META, 'kept_jobs', int(-count))
    call('HINCRBY', META, 'kept_bytes', int(-freed))
    extra_jobs, extra_bytes, room = extra_jobs - count, extra_bytes - freed, room - count - 3
  end
end
