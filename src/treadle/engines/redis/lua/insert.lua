#!lua
-- Stores groups of jobs, all or none. With no allow-oom flag, a full server refuses it before it starts.
-- ARGV: sender, number, groups (msgpack: [placement, count, {position: [blob, bytes]} or nil]), bodies...
-- Reply: a first key and `created` (1 or 0) for each group.
--#include keys
--#include once
--#include index

local groups, elaborate, fence = cmsgpack.unpack(ARGV[3])
if fence then
  local number, key = cmsgpack.unpack(call('HGET', PREFIX .. 'fences', fence[1]) or pack(0))
  if number >= fence[2] then return {key, 0} end
end
local reply, position = {}, 3

local function add(placement, count, state)
  local first = math.max(now, last_key + 1)
  local keys, words, scores = {}, {}, placement.priority and {}
  local score = scores and int(-placement.priority)
  for i = 1, count do
    local key = format('%d', first + i - 1)
    keys[i], words[2 * i - 1], words[2 * i] = key, key, ARGV[position + i]
    if scores then scores[i] = score end
  end
  last_key = first + count - 1
  call('HSET', BODIES, unpack(words))
  enter(state, placement.line, keys, scores)
  reply[#reply + 1], reply[#reply + 2] = first, 1
  return keys
end

local function finish()
  if fence then call('HSET', PREFIX .. 'fences', fence[1], pack(fence[2], reply[1])) end
  call('HSET', META, 'last', int(last_key), 'format', '1')
  return remembered(reply)
end

-- Plain jobs return before the rest is even defined.
if not elaborate then
  for _, group in ipairs(groups) do
    add(group[1], group[2], 'pending')
    position = position + group[2]
  end
  return finish()
end

--#include jobs

local function holder(alias)
  local key = alias and call('HGET', ALIASES, alias)
  return key and find(key)
end

-- A script cannot be rolled back, so everything that can refuse the call comes first.
local taken = {}
for _, group in ipairs(groups) do
  local alias = group[1].alias
  if group[1].on_conflict == 'error' and alias then
    local job = holder(alias)
    if taken[alias] or (job and not ENDED[job.state]) then return redis.error_reply('DUPLICATE ' .. alias) end
  end
  if alias then taken[alias] = true end
  for _, blob in pairs(group[3] or {}) do
    if call('EXISTS', PREFIX .. 'blob:' .. blob[1]) == 0 then return redis.error_reply('OOM evicted') end
  end
end

local function add_elaborate(placement, count, blobs)
  local due = placement.delay and now + placement.delay or placement.at
  local state = due and due > now and 'scheduled' or 'pending'
  local keys = add(placement, count, state)
  call('SADD', PREFIX .. 'lines', placement.line)
  if state == 'scheduled' then set_timers(keys, due) end
  if placement.alias then call('HSET', ALIASES, placement.alias, keys[1]) end
  for i, key in ipairs(keys) do
    local details, blob = {alias = placement.alias, due = due}, blobs and blobs[i]
    if blob then
      details.body_blob, details.body_bytes = blob[1], blob[2]
      call('PERSIST', PREFIX .. 'blob:' .. blob[1])
    end
    if next(details) then save({key = key, details = details}) end
  end
end

for _, group in ipairs(groups) do
  local placement, count, blobs = group[1], group[2], group[3]
  local old = holder(placement.alias)
  if old and not ENDED[old.state] and placement.on_conflict ~= 'replace' then
    reply[#reply + 1], reply[#reply + 2] = tonumber(old.key), 0
  else
    if old then
      old.details.alias = nil
      if ENDED[old.state] then save(old) else cancel(old) end
    end
    add_elaborate(placement, count, blobs)
  end
  position = position + count
end
return finish()
