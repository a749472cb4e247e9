-- Lanes take turns. One that waits for a quota is parked: it has no turn until the quota is freed.
--#include cached

local HEADS = PREFIX .. 'heads'
local turn_of, parked, running = cached('turn_of'), cached('parked'), cached('running')

-- Quotas that jobs with no lane wait for, and that were freed in this script and not filled again.
local freed = {}

-- Lanes whose turns `make_offers` is to bring up to date, each as line .. '\t' .. lane.
local offered = {}

local function lane_index(line, lane)
  return PREFIX .. 'lane:' .. line .. '\t' .. lane
end

local function offer(line, lane)
  offered[#offered + 1] = line .. '\t' .. lane
end

-- A lane keeps its turn, or else draws one as a job draws its key, so that the two compare.
local function make_offers()
  if not offered[1] then return end
  local words_by_line = {}
  preload(turn_of, offered)
  for _, name in ipairs(offered) do
    local line, lane = string.match(name, '^(.*)\t(.*)$')
    local turn, score = turn_of.values[name], call('ZRANGE', PREFIX .. 'lane:' .. name, '0', '0', 'WITHSCORES')[2]
    if score then
      if not turn then
        last_key = math.max(now, last_key + 1)
        turn = format('%d', last_key)
        set(turn_of, name, turn)
      end
      local words = words_by_line[line] or {}
      words_by_line[line], words[#words + 1], words[#words + 2] = words, score, turn .. lane
    elseif turn then
      call('ZREM', PREFIX .. 'turns:' .. line, turn .. lane)
      set(turn_of, name, false)
    end
  end
  for line, words in pairs(words_by_line) do
    in_pieces('ZADD', PREFIX .. 'turns:' .. line, words)
    announce(line)
  end
  offered = {}
end

-- `lane` is '' for jobs that have none. They are never set aside, but their workers need waking.
local function park(quota, line, lane)
  local entry, others = '\n' .. line .. '\t' .. lane .. '\n', get(parked, quota)
  if not others then
    set(parked, quota, entry)
  elseif not string.find(others, entry, 1, true) then
    set(parked, quota, others .. entry)
  end
  freed[quota] = nil
end

local function unpark(quota)
  local entries = get(parked, quota)
  if not entries then return end
  set(parked, quota, false)
  for name in string.gmatch(entries, '[^\n]+') do
    if string.byte(name, -1) == 9 then freed[quota] = true else offered[#offered + 1] = name end
  end
end

-- Frees the quotas that a session holds for these jobs, whether or not the jobs are still its own.
local function free_quotas(session, keys)
  local holds, quotas = PREFIX .. 'holds:' .. session, {}
  if #keys == 0 or call('EXISTS', holds) == 0 then return end
  for _, held in ipairs(call('HMGET', holds, unpack(keys))) do
    if held then
      for quota in string.gmatch(held, '[^\n]+') do quotas[#quotas + 1] = quota end
    end
  end
  if not quotas[1] then return end
  preload(running, quotas)
  preload(parked, quotas)
  for _, quota in ipairs(quotas) do
    local count = tonumber(running.values[quota] or 0)
    set(running, quota, count > 1 and int(count - 1))
    unpark(quota)
  end
  call('HDEL', holds, unpack(keys))
end

local function save_lanes()
  make_offers()
  flush(turn_of)
  flush(parked)
  flush(running)
end
