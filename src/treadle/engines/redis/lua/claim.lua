-- Choosing pending jobs for a worker.

local MAX_CLAIM_BYTES, MAX_REFUSALS, NO_GATE = 16777216, 500, {}

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

-- The queues to try, starting after the one that this worker was served from last.
local function queues_in_turn(demand)
  local after, wanted, queues = demand.after_queue or '', demand.queues and set_of(demand.queues), {}
  for _, range in ipairs({{'(' .. after, '+'}, {'-', '[' .. after}}) do
    for _, queue in ipairs(call('ZRANGE', PREFIX .. 'ready', range[1], range[2], 'BYLEX')) do
      if not wanted or wanted[queue] then queues[#queues + 1] = queue end
    end
  end
  return queues
end

-- Takes away the turns of the lanes that were served, and gives new ones to those that were offered again.
local function close_page(source)
  if source.served > 0 then call('ZREM', source.index, unpack(source.turns, 1, source.served)) end
  source.turns, source.served = {}, 0
  make_offers()
end

-- A page has lanes of one priority, so a lane that is served and offered again comes after all of it.
local function next_page(source)
  close_page(source)
  local score, quota = call('ZRANGE', source.index, '0', '0', 'WITHSCORES')[2], source.gate.lane_limit
  if not score then return false end
  source.score, source.quotas = tonumber(score), {}
  source.turns = call('ZRANGE', source.index, score, score, 'BYSCORE', 'LIMIT', '0', int(source.page_size))
  for i, turn in ipairs(quota and source.turns or {}) do source.quotas[i] = quota.name .. '\t' .. string.sub(turn, 17) end
  preload(running, source.quotas)
  preload(parked, source.quotas)
  return true
end

local function peek_at_lanes(source)
  if source.served == #source.turns and not next_page(source) then return false end
  local turn = source.turns[source.served + 1]
  source.order, source.lane = tonumber(string.sub(turn, 1, 16)), string.sub(turn, 17)
  source.quota = source.quotas[source.served + 1]
  return true
end

-- Each line that the worker can take from gives up to two sources: its jobs with no lane, and its lanes.
local function sources_of(queue, known, gates)
  local sources = {}
  if call('SISMEMBER', PREFIX .. 'paused', queue) == 1 then return sources end
  for _, line in ipairs(call('SMEMBERS', PREFIX .. 'ready:' .. queue)) do
    local task = string.sub(line, #queue + 2)
    local gate, pending, turns = gates[task] or NO_GATE, PREFIX .. 'pending:' .. line, PREFIX .. 'turns:' .. line
    if known[task] then
      local size, has_lanes = call('ZCARD', pending), call('EXISTS', turns) == 1
      if size == 0 and not has_lanes then
        withdraw(line)
      elseif not (gate.limit and used_up(gate.limit, gate.limit.name, line, '')) then
        if size > 0 and (not gate.batch or batch_is_due(gate, line, size)) then
          sources[#sources + 1] = {index = pending, state = 'pending', line = line, gate = gate, rank = 0, stop = size}
        end
        if has_lanes then
          sources[#sources + 1] = {
            index = turns, state = 'laned', line = line, gate = gate, peek = peek_at_lanes, turns = {}, served = 0,
          }
        end
      end
    end
  end
  return sources
end

-- Adds to `claim` from one queue, in order. A source collects, as a list, the keys that it gave.
-- Returns false if the claim must end here.
local function choose(claim, sources, demand)
  local keys, lines, only = claim.keys, claim.lines, #sources == 1 and sources[1]
  local function take(source, key)
    local count = #keys + 1
    keys[count], lines[count], source[#source + 1] = key, source.line, key
  end
  local function take_first(source, count)
    for _, key in ipairs(call('ZRANGE', source.index, '0', int(count - 1))) do take(source, key) end
  end
  if only and only.gate == NO_GATE and not only.peek then
    take_first(only, demand.jobs - #keys)
    return #keys < demand.jobs
  end
  local page = page_size(sources, demand.jobs - #keys)
  for _, source in ipairs(sources) do source.page_size = source.peek and math.min(page, demand.jobs - #keys) end
  return not in_order(sources, false, 1, page, function(source)
    if source.gate == NO_GATE and not source.peek then
      take(source, source.key)
    elseif source.gate.unhurried and #keys >= demand.slots then
      return false
    else
      local key, holds = admit(source)
      if not key then
        claim.refusals = claim.refusals + 1
        return claim.refusals < MAX_REFUSALS
      end
      if holds ~= '' then claim.holds[#claim.holds + 1], claim.holds[#claim.holds + 2] = key, holds end
      if source.gate.batch and not source.peek then
        take_first(source, source.gate.batch)
        return false
      end
      take(source, key)
    end
    return #keys < demand.jobs
  end)
end

-- The claimed jobs' stored bodies, and key, details, key, details... for those that have any.
-- Jobs past the size of one reply go back.
local function read_claimed(name, keys, lines)
  local bodies, detailed, bytes = call('HMGET', BODIES, unpack(keys)), {}, 0
  for i = 1, #keys do
    if not bodies[i] or string.find(bodies[i], lines[i], 1, true) ~= 1 then
      bodies[i] = lines[i] .. '\n' -- lost or overwritten: it will fail as unreadable, where it can be seen
      call('HSET', BODIES, keys[i], bodies[i])
    end
  end
  for i, details in ipairs(call('EXISTS', DETAILS) == 1 and call('HMGET', DETAILS, unpack(keys)) or {}) do
    if bytes > MAX_CLAIM_BYTES then
      give_back(name, {unpack(keys, i)}, '')
      outlook.more = true
      return {unpack(keys, 1, i - 1)}, {unpack(bodies, 1, i - 1)}, detailed
    elseif details then
      detailed[#detailed + 1], detailed[#detailed + 2] = keys[i], details
      if #bodies[i] == #lines[i] + 1 then bytes = bytes + (cmsgpack.unpack(details).body_bytes or 0) end
    end
  end
  return keys, bodies, detailed
end

local function claim_jobs(name, demand)
  local claim, known = {keys = {}, lines = {}, holds = {}, refusals = 0}, set_of(demand.tasks)
  make_offers()
  for _, queue in ipairs(queues_in_turn(demand)) do
    local sources = sources_of(queue, known, demand.gates or NO_GATE)
    local go_on = choose(claim, sources, demand)
    for _, source in ipairs(sources) do
      if source.peek then close_page(source) end
      local first = not source.peek and source.gate == NO_GATE
      if source[1] then move(source.line, source, source.state, 'processing', first) end
    end
    for _, source in ipairs(sources) do
      local line = source.line
      local spent = source[1] and #source >= (source.stop or 0)
      if spent and call('EXISTS', PREFIX .. 'pending:' .. line, PREFIX .. 'turns:' .. line) == 0 then withdraw(line) end
    end
    if not go_on then break end
  end
  outlook.more = claim.refusals >= MAX_REFUSALS
  local keys, held, since = claim.keys, {}, int(now)
  if #keys == 0 then return {}, {}, {} end
  for i = 1, #keys do held[2 * i - 1], held[2 * i] = keys[i], since end
  call('HSET', session_key(name), unpack(held))
  if claim.holds[1] then
    -- A job that was revoked and is claimed again before its old run has ended must not leak that run's holds.
    local again = {}
    for i = 1, #claim.holds, 2 do again[#again + 1] = claim.holds[i] end
    free_quotas(name, again)
    hset_many(PREFIX .. 'holds:' .. name, claim.holds)
  end
  return read_claimed(name, keys, claim.lines)
end
