-- Defines the functions that keep lanes in round-robin order and free their quotas, such as `mark_lane_changed`,
-- `park`, `free_quotas` and `save_lanes`.
-- A lane's turn is its place in the round robin. A lane that waits for a quota is parked, and has no turn until that
-- quota is freed. Changes are cached until `save_lanes` writes them.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/cached

local TAB_BYTE = 9
local LANE, HEADS = PREFIX .. 'lane:', PREFIX .. 'heads'
local LANES, PAUSED_LANES = PREFIX .. 'lanes', PREFIX .. 'paused_lanes'
local turn_of, parked, running = cached('turn_of'), cached('parked'), cached('running')

-- These quotas were freed in this script and not used up again, and jobs with no lane wait for them.
local freed_quotas = {}

-- These are the lanes whose turns `update_turns` must bring up to date, each as line .. '\t' .. lane.
local changed_lanes = {}

local function lane_index(line, lane)
  return LANE .. line .. '\t' .. lane
end

local function mark_lane_changed(line, lane)
  changed_lanes[#changed_lanes + 1] = line .. '\t' .. lane
end

-- Adds pending jobs to their lane. `scores` is nil if none of them has a priority.
local function add_to_lane(line, lane, keys, scores)
  zadd(lane_index(line, lane), keys, scores, '0')
  mark_lane_changed(line, lane)
  call('ZADD', LANES, '0', line .. '\t' .. lane)
end

-- Has claims try these lanes again, in every line where they have jobs.
local function unpark_lanes(lanes)
  for _, line in ipairs(call('SMEMBERS', PREFIX .. 'lines')) do
    for _, lane in ipairs(call('EXISTS', PREFIX .. 'laned:' .. line) == 1 and lanes or {}) do
      call('ZREM', LANE_TIMERS, line .. '\t' .. lane)
      mark_lane_changed(line, lane)
    end
  end
end

-- Returns the score of each lane's first job, or nil for an empty lane. It needs fewer commands in the usual case,
-- where every lane has jobs and no job has a priority.
local function first_scores(line, names)
  local indexes, scores = {}, {}
  for i = 1, #names do indexes[i] = LANE .. names[i] end
  local flat = #names > 2 and call('EXISTS', PREFIX .. 'aged:laned:' .. line) == 0
  local full = flat and call('EXISTS', unpack(indexes)) == #names
  for i = 1, #names do
    if not flat then
      scores[i] = call('ZRANGE', indexes[i], '0', '0', 'WITHSCORES')[2]
    elseif full or call('EXISTS', indexes[i]) == 1 then
      scores[i] = '0'
    end
  end
  return scores
end

-- Gives a turn to each of these lanes that has jobs, and removes the turns of the empty ones. A lane keeps a turn that
-- it has. New turns come from the same sequence as job keys, so that lanes and jobs with no lane can be ordered
-- together.
local function update_turns_of_line(line, names)
  local scores, words, count, empty = first_scores(line, names), {}, 0, {}
  for i = 1, #names do
    local name, turn = names[i], turn_of.values[names[i]]
    if scores[i] then
      if not turn then
        last_key = last_key < now and now or last_key + 1
        turn = format('%d', last_key)
        set(turn_of, name, turn)
      end
      words[count + 1], words[count + 2], count = scores[i], turn .. string.sub(name, #line + 2), count + 2
    elseif turn then
      call('ZREM', PREFIX .. 'turns:' .. line, turn .. string.sub(name, #line + 2))
      set(turn_of, name, false)
    end
    if not scores[i] then empty[#empty + 1] = name end
  end
  in_pieces('ZREM', LANES, empty)
  in_pieces('ZADD', PREFIX .. 'turns:' .. line, words)
  if count > 0 then mark_ready(line) end
end

-- Brings the turns of all the changed lanes up to date.
local function update_turns()
  if not changed_lanes[1] then return end
  preload(turn_of, changed_lanes)
  local line, start, names = nil, nil, {}
  for _, name in ipairs(changed_lanes) do
    if not start or string.find(name, start, 1, true) ~= 1 then
      if line then update_turns_of_line(line, names) end
      line, names = string.match(name, '^(.*)\t'), {}
      start = line .. '\t'
    end
    names[#names + 1] = name
  end
  update_turns_of_line(line, names)
  changed_lanes = {}
end

-- Records that a lane waits for a quota. `lane` is '' for jobs with no lane, which stay in their index and are recorded
-- only so that workers are woken when the quota is freed.
local function park(quota, line, lane)
  local entry, others = '\n' .. line .. '\t' .. lane .. '\n', get(parked, quota)
  if not others then
    set(parked, quota, entry)
  elseif not string.find(others, entry, 1, true) then
    set(parked, quota, others .. entry)
  end
  freed_quotas[quota] = nil
end

-- Lets everything that waits for a quota be tried again.
local function unpark(quota)
  local entries, from = get(parked, quota), 2
  if not entries then return end
  set(parked, quota, false)
  repeat
    local stop = string.find(entries, '\n', from, true)
    if string.byte(entries, stop - 1) == TAB_BYTE then
      freed_quotas[quota] = true
    else
      changed_lanes[#changed_lanes + 1] = string.sub(entries, from, stop - 1)
    end
    from = stop + 2
  until from > #entries
end

-- Frees the quotas that a session holds for these jobs, whether or not the jobs are still its own.
local function free_quotas(session, keys)
  local holds, quotas = PREFIX .. 'holds:' .. session, {}
  if #keys == 0 or call('EXISTS', holds) == 0 then return end
  for _, held in ipairs(call('HMGET', holds, unpack(keys))) do
    local from = 1
    while held and from <= #held do
      local stop = string.find(held, '\n', from, true)
      if stop then
        quotas[#quotas + 1] = string.sub(held, from, stop - 1)
      else
        changed_lanes[#changed_lanes + 1] = string.sub(held, from + 1)
      end
      from = (stop or #held) + 1
    end
  end
  if not quotas[1] then return end
  local any_parked = parked.changed[1] or call('EXISTS', parked.key) == 1
  preload(running, quotas)
  if any_parked then preload(parked, quotas) end
  for i = 1, #quotas do
    local count = running.values[quotas[i]]
    set(running, quotas[i], count and count ~= '1' and int(count - 1))
    if any_parked then unpark(quotas[i]) end
  end
  call('HDEL', holds, unpack(keys))
end

local function save_lanes()
  update_turns()
  flush(turn_of)
  flush(parked)
  flush(running)
end
