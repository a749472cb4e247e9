-- Defines `propagate_changes`, which updates the jobs that wait for a changed parent or for a freed unique name, and
-- `flush_changes`, which writes out what a script has cached.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/states

-- This limits the work of one script. Updating one dependant costs about 1.
local PROPAGATION_BUDGET = 300
local stored_last_key = last_key

local function dependants_of(key, after, limit)
  return call('ZRANGE', EDGES, '(' .. key .. after, '(' .. key .. ':', 'BYLEX', 'LIMIT', '0', int(limit))
end

local function has_unmet(key)
  return call('ZRANGE', UNMET, '[' .. key, '(' .. key .. ':', 'BYLEX', 'LIMIT', '0', '1')[1] ~= nil
end

-- Works out a dependant's state again. Returns the cost of that work, in the units of `PROPAGATION_BUDGET`.
local function resolve_child(child)
  resolve_state(child)
  return 1 + #(child.details.after or {}) / 10
end

-- Releases the dependants that waited only for this completed parent. This function and the next two act on the
-- parent's current state, so repeating them does no harm. Each returns the cost of its work.
local function propagate_success(parent, children)
  local edges, free, by_line, cost = {}, {}, {}, #children / 4
  for i, key in ipairs(children) do edges[i] = key .. parent end
  if call('ZREM', UNMET, unpack(edges)) == 0 then return cost end
  for _, key in ipairs(children) do
    if not has_unmet(key) then free[#free + 1] = key end
  end
  for _, child in ipairs(load(free)) do
    local details = child.details
    if read_state(child, 'waiting') and (child.state == 'waiting' or details.cause == tonumber(parent)) then
      if details.cause or details.lane or details.unique or details.due or details.expires then
        cost = cost + resolve_child(child)
      else
        by_line[child.line], cost = by_line[child.line] or {}, cost + 0.5
        table.insert(by_line[child.line], child.key)
      end
    end
  end
  for line, keys in pairs(by_line) do move_jobs(line, keys, 'waiting', 'pending') end
  return cost
end

-- Ends a dependant that waits for a parent which has failed, been cancelled or been deleted. A tolerant one stops
-- waiting instead. A child is cancelled unless its caller has only failed.
local function propagate_failure(parent, key, state)
  local child = find(key, 'waiting')
  if child and child.details.caller == tonumber(parent) and state ~= 'failed' and not ENDED[child.state] then
    child.details.cause = child.details.caller
    cancel(child)
  elseif child and call(child.details.tolerant and 'ZREM' or 'ZSCORE', UNMET, key .. parent) then
    local is_affected = child.state == 'waiting' and not (child.details.tolerant and has_unmet(key))
    return is_affected and resolve_child(child) or 1
  end
  return 1
end

-- Brings back a dependant that ended only because of a parent which has now been retried.
local function propagate_retry(parent, key)
  local child = find(key, 'failed')
  return child and child.details.cause == tonumber(parent) and resolve_child(child) or 1
end

-- Updates a job's dependants whose keys come after `after`, as far as the budget allows, and records how far it got.
-- `parent` is nil if the job has been deleted. Returns the budget that is left.
local function update_dependants(key, parent, after, budget)
  local most, children, state = math.ceil(budget), {}, parent and parent.state
  for i, edge in ipairs(dependants_of(key, after, most)) do children[i] = string.sub(edge, #key + 1) end
  local updated = 0
  if state == 'completed' and children[1] then
    -- The parent may have been retried and completed before its dependants were updated for the retry.
    if parent.details.revived then
      for _, child in ipairs(children) do propagate_retry(key, child) end
    end
    budget, updated = budget - propagate_success(key, children), #children
  end
  while updated < #children and budget > 0 do
    updated = updated + 1
    budget = budget - ((not state or ENDED[state]) and propagate_failure or propagate_retry)(key, children[updated], state)
    -- The dependency on a deleted parent stays unmet, so nothing can bring the dependant back.
    if not parent then call('ZREM', EDGES, key .. children[updated]) end
  end
  if updated == #children and updated < most then
    call('HDEL', CHANGED_PARENTS, key)
  else
    call('HSET', CHANGED_PARENTS, key, children[updated])
  end
  return budget - 0.25
end

-- Passes a freed unique name to the oldest waiter that can take it.
local function wake_successor(name)
  local record = unique_record(name)
  while next(record.waiters) and not is_taken(name, record) do
    local oldest = next(record.waiters)
    for key in pairs(record.waiters) do
      if tonumber(key) < tonumber(oldest) then oldest = key end
    end
    record.waiters[oldest] = nil
    save_unique(name, record)
    local job = find(oldest, 'waiting')
    if job and job.state == 'waiting' then resolve_state(job) end
    record = unique_record(name)
  end
end

-- Updates a limited number of dependants, and passes on all freed unique names. Returns whether dependants remain.
local function propagate_changes()
  local budget, parents = PROPAGATION_BUDGET, call('HRANDFIELD', CHANGED_PARENTS, '200')
  while parents[1] and budget > 0 do
    for _, key in ipairs(parents) do
      if budget > 0 then
        budget = update_dependants(key, find(key, 'completed'), call('HGET', CHANGED_PARENTS, key), budget)
      end
    end
    parents = call('HRANDFIELD', CHANGED_PARENTS, '200')
  end
  local names = freed_uniques
  freed_uniques = {}
  for name in pairs(names) do wake_successor(name) end
  return parents[1] ~= nil
end

-- Writes out the cached lanes and the last key. Every script that may change a job's state must call it at its end.
local function flush_changes()
  save_lanes()
  if next(freed_quotas) then publish('work', '') end
  if last_key > stored_last_key then call('HSET', META, 'last', int(last_key)) end
end
