-- Passes changes on: to dependants, a bounded piece at a time, and to the next job with a unique name.

local MAX_TOLD = 400

local function dependants_of(key, after, limit)
  return call('ZRANGE', EDGES, '(' .. key .. after, '(' .. key .. ':', 'BYLEX', 'LIMIT', '0', int(limit))
end

-- It acts on the parent's state as it is now, so being told twice does no harm. Returns what it cost.
local function tell(child_key, parent_key, state)
  if state == 'completed' then
    if call('ZREM', UNMET, child_key .. parent_key) == 0 then return 0.25 end
    if call('ZRANGE', UNMET, '[' .. child_key, '(' .. child_key .. ':', 'BYLEX', 'LIMIT', '0', '1')[1] then return 0.25 end
  elseif not call('ZSCORE', UNMET, child_key .. parent_key) then
    return 0.25
  end
  local child, dead = find(child_key, 'waiting'), not state or state == 'failed' or state == 'cancelled'
  if not child then return 1 end
  local was_its_cause = not dead and child.details.cause == tonumber(parent_key)
  if not was_its_cause and (child.state ~= 'waiting' or not (dead or state == 'completed')) then return 1 end
  place(child)
  return 1 + #child.details.after / 10
end

local function tell_dependants(key, after, room)
  local parent, edges = find(key, 'completed'), dependants_of(key, after, math.ceil(room))
  local last_piece = #edges < math.ceil(room)
  for _, edge in ipairs(edges) do
    if room <= 0 then
      last_piece = false
      break
    end
    after = string.sub(edge, #key + 1)
    room = room - tell(after, key, parent and parent.state)
    if not parent then
      call('ZREM', EDGES, edge)
      call('ZREM', UNMET, after .. key)
    end
  end
  if last_piece then call('HDEL', CHORES, key) else call('HSET', CHORES, key, after) end
  return room - 0.25
end

local function wake_successor(name)
  local record = unique_record(name)
  while not record.holder and next(record.waiters) do
    local oldest = next(record.waiters)
    for key in pairs(record.waiters) do
      if tonumber(key) < tonumber(oldest) then oldest = key end
    end
    record.waiters[oldest] = nil
    save_unique(name, record)
    local job = find(oldest, 'waiting')
    if job and job.state == 'waiting' then place(job) end
    record = unique_record(name)
  end
end

-- Returns whether there is more to do.
local function follow_up()
  local room, chores = MAX_TOLD, call('HRANDFIELD', CHORES, '200')
  while chores[1] and room > 0 do
    for _, key in ipairs(chores) do
      if room > 0 then room = tell_dependants(key, call('HGET', CHORES, key), room) end
    end
    chores = call('HRANDFIELD', CHORES, '200')
  end
  for name in pairs(vacated) do wake_successor(name) end
  vacated = {}
  return chores[1] ~= nil
end

-- The end of every script that changes jobs.
local function wrap_up()
  save_lanes()
  if next(freed) then publish('work', '') end
  call('HSET', META, 'last', int(last_key))
end
