-- Defines the functions that decide whether a job with a limit, a lane or a batch may start, such as `admit`,
-- `is_exhausted` and `batch_is_due`. A task's `Gate` holds those constraints.
--#include lib/keys
--#include lib/jobs/records
--#include lib/jobs/cached
--#include lib/jobs/lanes
--#include lib/jobs/sessions
--#include lib/exchange/hints

-- Nothing announces that a batch has filled up, so workers check this often, in microseconds.
local BATCH_POLL = 50000

-- A member of `turns:<line>` is a turn of this many digits, followed by the lane.
local TURN_DIGITS = 16

-- Returns whether a quota is used up. If it is, this arranges for the lane or line to be tried again later.
local function is_exhausted(quota, name, line, lane)
  local count = quota.running and get(running, name)
  if count and tonumber(count) >= quota.running then
    -- One entry stands for all the jobs that have no lane.
    park(name, lane == '' and '' or line, lane)
    return true
  end
  local free_at = quota.rate and tonumber(call('LINDEX', PREFIX .. 'starts:' .. name, int(quota.rate - 1)))
  if not free_at or free_at <= now then return false end
  if lane == '' then try_again_at(free_at) else call('ZADD', LANE_TIMERS, int(free_at), line .. '\t' .. lane) end
  return true
end

-- This maps a job's key to the starts that this script counted for it, each as {quota, when the start stops counting}.
local counted_starts = {}

-- Removes a start that was counted against a rate, for a job that never began.
local function refund_start(name, ends)
  call('LREM', PREFIX .. 'starts:' .. name, '1', int(ends))
end

-- Counts a job against a quota. Returns the text to add to the job's entry in the session's holds.
local function acquire_quota(quota, name, key)
  if quota.rate then
    local starts, lifetime = PREFIX .. 'starts:' .. name, int(quota.period / 1000 + 1)
    local length = call('LPUSH', starts, int(now + quota.period))
    if length > quota.rate then call('LTRIM', starts, '0', int(quota.rate - 1)) end
    -- The expiry is only ever extended, since workers add different margins to the period.
    call('PEXPIRE', starts, lifetime, length == 1 and 'NX' or 'GT')
    counted_starts[key] = counted_starts[key] or {}
    table.insert(counted_starts[key], {name, now + quota.period})
  end
  if not quota.running then return '' end
  local count = get(running, name)
  set(running, name, count and int(count + 1) or '1')
  return name .. '\n'
end

local function created_at(key)
  local job = key and load({key})[1]
  return job and (job.details.created or tonumber(key)) or now
end

-- Returns whether a line's batch is full, or its oldest job has waited long enough.
local function batch_is_due(gate, line, size)
  if size >= gate.batch then return true end
  local plain = call('ZRANGE', PREFIX .. 'pending:' .. line, '0', '0', 'BYSCORE', 'LIMIT', '0', '1')[1]
  local prioritized = call('ZRANGE', PREFIX .. 'aged:pending:' .. line, '0', '0')[1]
  local first, other = created_at(plain), created_at(prioritized)
  -- A job that was stored under a clock that ran fast has no known age, so it does not wait.
  local due = math.max(first, other) > now + 1000000 and now or math.min(first, other) + (gate.every or 0)
  if due > now then try_again_at(math.min(due, now + BATCH_POLL)) end
  return due <= now
end

-- Returns the key of the job that an ordered lane may run, which is the lane's head. If the lane has no head, its first
-- job becomes the head.
local function take_in_order(name, index, is_lane, key)
  local head = call('HGET', HEADS, name)
  key = head or key or call('ZRANGE', index, '0', '0')[1]
  local job = not head and key and load({key})[1]
  if job then
    call('HSET', HEADS, name, key)
    job.details.heads = name
    save(job)
  end
  if key and is_lane then call('ZREM', index, key) end
  return key
end

-- Returns whether an ordered lane is blocked, because its head is running or waiting to be retried.
local function waits_for_head(name, index)
  local head = call('HGET', HEADS, name)
  return head and not call('ZSCORE', index, head)
end

-- This says whether any lane is paused, and is nil until the script needs to know.
local any_paused

local function is_paused(lane)
  if any_paused == nil then any_paused = call('EXISTS', PAUSED_LANES) == 1 end
  return any_paused and call('ZSCORE', PAUSED_LANES, lane)
end

-- Takes a source's next job if its quotas allow, and returns the job's key and holds. Otherwise it returns nothing, and
-- closes the source if the source can give no more.
local function admit(source)
  local gate, line, lane, key = source.gate, source.line, source.lane, source.key
  local limit, quota = gate.limit, lane and gate.lanes and gate.lanes[lane] or gate.lane_limit
  if limit and is_exhausted(limit, limit.name, line, '') then
    source.closed = true
    return
  end
  local index, name = source.index, quota and (source.quota or quota.name .. '\t')
  local lane_name = lane and line .. '\t' .. lane
  if lane then
    index, source.served = LANE .. lane_name, source.served + 1
    set(turn_of, lane_name, false)
    if is_paused(lane) then return end -- It gets its next turn when it is resumed.
  end
  local behind_head = quota and quota.ordered and waits_for_head(name, index)
  if behind_head then park(name, line, lane or '') end
  if behind_head or quota and is_exhausted(quota, name, line, lane or '') then
    source.closed = not lane
    return
  end
  if quota and quota.ordered then
    key = take_in_order(name, index, lane, key)
  elseif lane then
    key = call('ZPOPMIN', index)[1]
  end
  if not key then return end
  local holds = (quota and acquire_quota(quota, name, key) or '')
    .. (limit and acquire_quota(limit, limit.name, key) or '')
  if not (quota and quota.running == 1) then
    if lane then mark_lane_changed(line, lane) end
  elseif lane then
    -- The lane cannot run again until this job ends, so the hold names the lane instead of parking it.
    return key, holds .. '\t' .. lane_name
  else
    park(name, line, '')
  end
  return key, holds
end

-- Removes the turns of the lanes that were served, and gives new turns to those that may run again.
local function close_page(source)
  if source.served > 0 then call('ZREM', source.index, unpack(source.turns, 1, source.served)) end
  source.turns, source.served = {}, 0
  update_turns()
end

-- Reads the next page of lanes. A page has lanes of one priority, so a served lane's new turn comes after the whole
-- page.
local function next_page(source)
  close_page(source)
  local score, quota = call('ZRANGE', source.index, '0', '0', 'WITHSCORES')[2], source.gate.lane_limit
  if not score then return false end
  source.score, source.quotas = tonumber(score), {}
  source.turns = call('ZRANGE', source.index, score, score, 'BYSCORE', 'LIMIT', '0', int(source.page_size))
  for i, turn in ipairs(quota and source.turns or {}) do
    source.quotas[i] = quota.name .. '\t' .. string.sub(turn, TURN_DIGITS + 1)
  end
  preload(running, source.quotas)
  return true
end

-- Points a source of lanes at its next lane, for `merge_sources`. Returns false if there is none.
local function peek_at_lanes(source)
  if source.served == #source.turns and not next_page(source) then return false end
  local turn = source.turns[source.served + 1]
  source.order, source.lane = tonumber(string.sub(turn, 1, TURN_DIGITS)), string.sub(turn, TURN_DIGITS + 1)
  source.quota = source.quotas[source.served + 1]
  return true
end

-- Requeues the last jobs of a claim that has just been made, and refunds the starts that were counted for them.
local function cut_claim(session, keys)
  for _, key in ipairs(keys) do
    for _, start in ipairs(counted_starts[key] or {}) do refund_start(start[1], start[2]) end
  end
  requeue(session, keys, '')
end

-- Records the quotas that claimed jobs hold. It first frees any older holds of those jobs, since a revoked job can be
-- claimed again before its old run has ended.
local function save_holds(session, holds)
  local keys = {}
  for i = 1, #holds, 2 do keys[#keys + 1] = holds[i] end
  free_quotas(session, keys)
  hset_many(PREFIX .. 'holds:' .. session, holds)
end
