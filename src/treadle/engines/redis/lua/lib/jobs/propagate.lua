-- Passes changes on: to dependants, a bounded piece at a time, and to the next job with a unique name.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/states

local MAX_TOLD, stored_last_key = 300, last_key

local function dependants_of(key, after, limit)
  return call('ZRANGE', EDGES, '(' .. key .. after, '(' .. key .. ':', 'BYLEX', 'LIMIT', '0', int(limit))
end

local function has_unmet(key)
  return call('ZRANGE', UNMET, '[' .. key, '(' .. key .. ':', 'BYLEX', 'LIMIT', '0', '1')[1] ~= nil
end

local function replace(child)
  place(child)
  return 1 + #child.details.after / 10
end

-- These three act on the parent's state as it is now, so being told twice does no harm. Each returns its cost.
local function tell_of_success(parent, children)
  local edges, free, by_line, cost = {}, {}, {}, #children / 4
  for i, key in ipairs(children) do edges[i] = key .. parent end
  if call('ZREM', UNMET, unpack(edges)) == 0 then return cost end
  for _, key in ipairs(children) do
    if not has_unmet(key) then free[#free + 1] = key end
  end
  for _, child in ipairs(load(free)) do
    local details = child.details
    if probe(child, 'waiting') and (child.state == 'waiting' or details.cause == tonumber(parent)) then
      if details.cause or details.lane or details.unique or details.due or details.expires then
        cost = cost + replace(child)
      else
        by_line[child.line], cost = by_line[child.line] or {}, cost + 0.5
        table.insert(by_line[child.line], child.key)
      end
    end
  end
  for line, keys in pairs(by_line) do move(line, keys, 'waiting', 'pending') end
  return cost
end

local function tell_of_death(parent, key)
  local child = call('ZSCORE', UNMET, key .. parent) and find(key, 'waiting')
  return child and child.state == 'waiting' and replace(child) or 1
end

local function tell_of_revival(parent, key)
  local child = find(key, 'failed')
  return child and child.details.cause == tonumber(parent) and replace(child) or 1
end

-- `parent` is nil if it has been deleted. Returns the room that is left.
local function tell_dependants(key, parent, after, room)
  local most, children, state = math.ceil(room), {}, parent and parent.state
  for i, edge in ipairs(dependants_of(key, after, most)) do children[i] = string.sub(edge, #key + 1) end
  local told = 0
  if state == 'completed' and children[1] then
    if parent.details.revived then -- it may have run again before its dependants heard of the retry
      for _, child in ipairs(children) do tell_of_revival(key, child) end
    end
    room, told = room - tell_of_success(key, children), #children
  end
  while told < #children and room > 0 do
    told = told + 1
    room = room - ((not state or ENDED[state]) and tell_of_death or tell_of_revival)(key, children[told])
    if not parent then call('ZREM', EDGES, key .. children[told]) end -- it stays unmet, so nothing revives the child
  end
  if told == #children and told < most then call('HDEL', CHORES, key) else call('HSET', CHORES, key, children[told]) end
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
      if room > 0 then room = tell_dependants(key, find(key, 'completed'), call('HGET', CHORES, key), room) end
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
  if last_key > stored_last_key then call('HSET', META, 'last', int(last_key)) end
end
