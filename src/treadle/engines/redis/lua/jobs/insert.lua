#!lua
-- Stores groups of jobs with any options, and writes an optional condition along with them.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. ARGV[3] holds the groups and then the
-- condition, in msgpack. A group is [`Placement`, number of jobs, blobs], where blobs is {position: [blob, bytes]} or
-- nil. Each job's stored body follows, and then the value of the step if the condition saves one.
-- Returns two numbers for each group: its first key, and 1 if it was created or 0 if an existing job was kept.
-- All the jobs are stored or none is, and a resent call is applied once. A full server refuses the call before it
-- starts.
--#include lib/keys
--#include lib/jobs/blobs
--#include lib/once
--#include lib/events
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/states
--#include lib/jobs/propagate
--#include lib/jobs/conditions
--#include lib/jobs/links

local KEPT_EXISTING, CREATED = 0, 1

local groups, condition = cmsgpack.unpack(ARGV[3])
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
  add_to_index(state, placement.line, keys, scores, true)
  if has_listeners then publish_job_event('enqueued', placement.line, first, count, placement.alias) end
  reply[#reply + 1], reply[#reply + 2] = first, CREATED
  return keys, scores
end

local function find_by_alias(alias)
  return find(alias and call('HGET', ALIASES, alias))
end

-- Returns the key of the completed job that keeps a unique name, if one does. That job may be gone.
local function keeper_of(name)
  return name and tonumber(call('ZSCORE', KEPT_UNTIL, name) or 0) > now and call('HGET', KEPT_NAMES, name)
end

-- A script cannot be rolled back, so everything that can refuse the call comes first.
local refusal = condition and check_condition(condition, ARGV[#ARGV])
if refusal then return refusal end
local taken, unique_names, jobs_before = {}, {}, 0
for _, group in ipairs(groups) do
  local placement, blobs = group[1], group[3]
  local alias = placement.alias
  if placement.on_conflict == 'error' and alias then
    local job = find_by_alias(alias)
    if taken[alias] or (job and not ENDED[job.state]) then return redis.error_reply('DUPLICATE ' .. alias) end
  end
  if alias then taken[alias] = true end
  local parents = {unpack(placement.after or {})}
  parents[#parents + 1] = placement.caller
  for _, parent in ipairs(parents) do
    local key = parent > 0 and int(parent) or keeper_of(unique_names[-parent])
    if key and call('HEXISTS', BODIES, key) == 0 then return redis.error_reply('NOTFOUND ' .. key) end
  end
  unique_names[jobs_before + 1], jobs_before = placement.unique, jobs_before + group[2]
  for _, blob in pairs(blobs or {}) do
    local refusal = check_blobs({blob_key(blob[1])})
    if refusal then return refusal end
  end
end

-- These are the keys of this call's jobs so far, which a negative entry of `after` refers to.
local job_keys = {}

local function take_blob(details, blob)
  details.body_blob, details.body_bytes = blob and blob[1], blob and blob[2]
  if blob then call('PERSIST', blob_key(blob[1])) end
end

-- Makes `keys` wait for the jobs in `after`. Returns those parents' keys, and whether none of the parents has ended.
local function link(keys, after, tolerant)
  local parents, parent_keys, found, edges, unmet = {}, {}, {}, {}, {}
  for i, reference in ipairs(after) do
    parents[i] = reference < 0 and tonumber(job_keys[-reference]) or reference
    parent_keys[i] = int(parents[i])
  end
  local none_ended, likely = true, 'waiting'
  for _, parent in ipairs(load(parent_keys)) do
    found[parent.key] = read_state(parent, likely)
    likely = parent.state
  end
  for _, parent_key in ipairs(parent_keys) do
    local parent = found[parent_key]
    local is_met = parent.state == 'completed' or tolerant and ENDED[parent.state]
    for _, key in ipairs(keys) do
      edges[#edges + 1] = parent_key .. key
      if not is_met then unmet[#unmet + 1] = key .. parent_key end
    end
    mark_awaited(parent)
    none_ended = none_ended and not ENDED[parent.state]
  end
  zadd(EDGES, edges, nil, '0')
  if unmet[1] then zadd(UNMET, unmet, nil, '0') end
  return parents, none_ended
end

-- Stores one group of new jobs, in the state that their placement calls for.
local function add_group(placement, count, blobs)
  local delay = placement.debounce and math.min(placement.debounce, placement.max_wait or placement.debounce)
  local details = {
    alias = placement.alias, lane = placement.lane, unique = placement.unique, created = keys_are_ahead and now or nil,
    tags = placement.tags, caller = placement.caller, tolerant = placement.tolerant, unique_for = placement.unique_for,
  }
  details.due = (delay or placement.delay) and now + (delay or placement.delay) or placement.at
  details.expires = placement.expires and math.max(now, details.due or now) + placement.expires
  local state = placement.lane and 'laned' or 'pending'
  if details.due and details.due > now then state = 'scheduled' end
  if placement.after or placement.unique then state = 'waiting' end

  local keys, scores = add(placement, count, state)
  local resolved, timer = not placement.unique, timer_for(state, details)
  call('SADD', PREFIX .. 'lines', placement.line)
  if timer then set_timers(keys, timer) end
  if placement.alias then call('HSET', ALIASES, placement.alias, keys[1]) end
  if placement.after then details.after, resolved = link(keys, placement.after, placement.tolerant) end
  if placement.caller then link_to_caller(keys, placement.caller) end
  if placement.tags then add_tags(placement.line, keys, scores, state, placement.tags) end
  if placement.unique then
    local record = unique_record(placement.unique)
    record.latest = keys[1]
    save_unique(placement.unique, record)
  end
  if state == 'laned' then add_to_lane(placement.line, placement.lane, keys, scores) end
  if blobs or next(details) then note_details(placement.line, keys[#keys]) end
  for i, key in ipairs(keys) do
    job_keys[#job_keys + 1] = key
    take_blob(details, blobs and blobs[i])
    if next(details) then call('HSET', DETAILS, key, pack(details)) end
    if not resolved then resolve_state(find(key, state)) end
  end
end

-- Replaces an unstarted job's arguments with those of a later request, and delays the job again.
local function debounce(job, placement, blob)
  if job.details.body_blob then call('UNLINK', blob_key(job.details.body_blob)) end
  take_blob(job.details, blob)
  local body = ARGV[position + 1]
  call('HSET', BODIES, job.key, job.line .. string.sub(body, #placement.line + 1))
  local created = math.min(job.details.created or tonumber(job.key), now)
  job.details.due = math.min(now + placement.debounce, placement.max_wait and created + placement.max_wait or math.huge)
  job.details.expires = placement.expires and math.max(now, job.details.due) + placement.expires
  resolve_state(job)
end

-- Returns the key of the newest unfinished job in a unique name's record that has started, if there is one.
local function newest_started(record)
  local keys, newest = {record.holder}, nil
  for key in pairs(record.waiters) do keys[#keys + 1] = key end
  for key in pairs(record.resting) do keys[#keys + 1] = key end
  for _, job in ipairs(keys[1] and load(keys) or {}) do
    local has_started = job.details.history or read_state(job).state == 'processing'
    if has_started and tonumber(job.key) > tonumber(newest or 0) then newest = job.key end
  end
  return newest
end

-- Returns the key of the existing job that satisfies a request, by custom id or unique name. If there is none, it frees
-- the custom id for the new job, and cancels the job that is being replaced.
local function existing(placement, blobs)
  local job = find_by_alias(placement.alias)
  if job and not ENDED[job.state] and placement.on_conflict ~= 'replace' then return job.key end
  if job then
    job.details.alias = nil
    if ENDED[job.state] then save(job) else cancel(job) end
  end
  local record = placement.unique and unique_record(placement.unique)
  job = record and find(record.latest or record.holder)
  if job and UNSTARTED[job.state] and not job.details.history and (job.details.expires or math.huge) > now then
    if placement.debounce then debounce(job, placement, blobs and blobs[1]) end
    return job.key
  end
  return placement.unique_for and newest_started(record) or keeper_of(placement.unique)
end

for _, group in ipairs(groups) do
  local placement, count, blobs = group[1], group[2], group[3]
  local key = existing(placement, blobs)
  if key then
    job_keys[#job_keys + 1], reply[#reply + 1], reply[#reply + 2] = key, tonumber(key), KEPT_EXISTING
  else
    add_group(placement, count, blobs)
  end
  position = position + count
end
if condition then
  apply_condition(condition, ARGV[position + 1], tonumber(job_keys[1]), tonumber(job_keys[#job_keys]))
end
if propagate_changes() then publish('work', '') end
flush_changes()
return remember_reply(reply)
