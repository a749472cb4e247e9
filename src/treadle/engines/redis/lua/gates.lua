-- Whether a limited, laned or batched job may start. `outlook` collects when to try again.

local outlook = {}
local BATCH_POLL = 50000 -- nothing announces that a batch has filled up

local function try_again_at(time)
  outlook.throttled, outlook.time = true, math.min(time, outlook.time or time)
end

-- Whether the quota is used up. If it is, whatever asked is set to be woken.
local function used_up(quota, name, line, lane)
  if quota.running and tonumber(call('HGET', RUNNING, name) or 0) >= quota.running then
    park(name, line, lane)
    return true
  end
  local free_at = quota.rate and tonumber(call('LINDEX', PREFIX .. 'starts:' .. name, int(quota.rate - 1)))
  if not free_at or free_at <= now then return false end
  if lane == '' then try_again_at(free_at) else call('ZADD', LANE_TIMERS, int(free_at), line .. '\t' .. lane) end
  return true
end

-- Returns what to note among the session's holds.
local function spend(quota, name)
  if quota.rate then
    local starts = PREFIX .. 'starts:' .. name
    if call('LPUSH', starts, int(now + quota.period)) > quota.rate then call('LTRIM', starts, '0', int(quota.rate - 1)) end
    call('PEXPIRE', starts, int(quota.period / 1000 + 1))
  end
  if not quota.running then return '' end
  call('HINCRBY', RUNNING, name, '1')
  return name .. '\n'
end

local function batch_is_due(gate, line, size)
  if size >= gate.batch then return true end
  local plain = call('ZRANGE', PREFIX .. 'pending:' .. line, '0', '0', 'BYSCORE', 'LIMIT', '0', '1')[1]
  local ranked = call('ZRANGE', PREFIX .. 'aged:pending:' .. line, '0', '0')[1]
  local due = math.min(tonumber(plain or now), tonumber(ranked or now)) + (gate.every or 0)
  if due > now then try_again_at(math.min(due, now + BATCH_POLL)) end
  return due <= now
end

-- The job that may start next from `index`, which is a lane or the jobs that have none, and its holds.
local function pass_lane_limit(quota, line, lane, index, key)
  local name = quota.name .. '\t' .. lane
  local head = quota.ordered and call('HGET', HEADS, name)
  if head and not call('ZSCORE', index, head) then return park(name, line, lane) end
  if used_up(quota, name, line, lane) then return end
  if quota.ordered and not head then
    local job = load({key})[1]
    if job then
      call('HSET', HEADS, name, key)
      job.details.heads = name
      save(job)
    end
  end
  if quota.running == 1 then park(name, line, lane) end
  return head or key, spend(quota, name)
end

-- Admits a source's next job, and returns its key and holds. A source that can give no more is closed.
local function admit(source)
  local gate, line, lane, key, holds = source.gate, source.line, source.lane, source.key, ''
  if gate.limit and used_up(gate.limit, gate.limit.name, line, '') then
    source.closed = true
    return
  end
  local index = lane and lane_index(line, lane) or source.index
  if lane then
    drop_turn(line, lane, source.turn)
    key = call('ZRANGE', index, '0', '0')[1]
  end
  if key and gate.lane_limit then key, holds = pass_lane_limit(gate.lane_limit, line, lane or '', index, key) end
  if not key then
    source.closed = not lane
    return
  end
  if lane then
    call('ZREM', index, key)
    if not gate.lane_limit or gate.lane_limit.running ~= 1 then offer(line, lane) end
  end
  return key, gate.limit and holds .. spend(gate.limit, gate.limit.name) or holds
end
