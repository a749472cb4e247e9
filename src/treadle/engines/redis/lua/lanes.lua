-- Lanes take turns. One that waits for a quota is parked: it has no turn until the quota is freed.

local TURN_OF, PARKED, LANE_TIMERS = PREFIX .. 'turn_of', PREFIX .. 'parked', PREFIX .. 'lane_timers'
local RUNNING, HEADS = PREFIX .. 'running', PREFIX .. 'heads'

-- Quotas that jobs with no lane wait for, and that were freed in this script and not filled again.
local freed = {}

local function lane_index(line, lane)
  return PREFIX .. 'lane:' .. line .. '\t' .. lane
end

local function drop_turn(line, lane, turn)
  call('ZREM', PREFIX .. 'turns:' .. line, turn .. lane)
  call('HDEL', TURN_OF, line .. '\t' .. lane)
end

-- Brings a lane's turn up to date with its first job. Turns are drawn like job keys, so the two compare.
local function offer(line, lane)
  local turn = call('HGET', TURN_OF, line .. '\t' .. lane)
  local score = call('ZRANGE', lane_index(line, lane), '0', '0', 'WITHSCORES')[2]
  if not score then return turn and drop_turn(line, lane, turn) end
  if not turn then
    last_key = math.max(now, last_key + 1)
    turn = int(last_key)
    call('HSET', TURN_OF, line .. '\t' .. lane, turn)
  end
  call('ZADD', PREFIX .. 'turns:' .. line, score, turn .. lane)
  announce(line)
end

-- `lane` is '' for jobs that have none. They are never set aside, but their workers need waking.
local function park(quota, line, lane)
  local entry, parked = line .. '\t' .. lane .. '\n', call('HGET', PARKED, quota) or '\n'
  if not string.find(parked, '\n' .. entry, 1, true) then call('HSET', PARKED, quota, parked .. entry) end
  freed[quota] = nil
end

local function unpark(quota)
  local parked = call('HGET', PARKED, quota)
  if not parked then return end
  call('HDEL', PARKED, quota)
  for line, lane in string.gmatch(parked, '([^\t\n]+\t[^\t]+)\t([^\n]*)') do
    if lane == '' then freed[quota] = true else offer(line, lane) end
  end
end

-- Frees the quotas that a session holds for these jobs, whether or not the jobs are still its own.
local function free_quotas(session, keys)
  local holds = PREFIX .. 'holds:' .. session
  if #keys == 0 or call('EXISTS', holds) == 0 then return end
  for _, quotas in ipairs(call('HMGET', holds, unpack(keys))) do
    for quota in string.gmatch(quotas or '', '[^\n]+') do
      if call('HINCRBY', RUNNING, quota, '-1') <= 0 then call('HDEL', RUNNING, quota) end
      unpark(quota)
    end
  end
  call('HDEL', holds, unpack(keys))
end
