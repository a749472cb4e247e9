-- Choosing pending jobs for a worker.

local MAX_CLAIM_BYTES = 16777216

local function set_of(list)
  local set = {}
  for _, item in ipairs(list or {}) do set[item] = true end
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

local function sources_of(queue, known, unhurried)
  local sources = {}
  if call('SISMEMBER', PREFIX .. 'paused', queue) == 1 then return sources end
  for _, line in ipairs(call('SMEMBERS', PREFIX .. 'ready:' .. queue)) do
    local task, index = string.sub(line, #queue + 2), PREFIX .. 'pending:' .. line
    if known[task] then
      sources[#sources + 1] = {
        index = index, rank = 0, stop = call('ZCARD', index), line = line, unhurried = unhurried[task], taken = {},
      }
    end
  end
  return sources
end

-- Returns the claimed keys, their stored bodies, and key, details, key, details... for those that have any.
local function claim(session, demand)
  local known, unhurried = set_of(demand.tasks), set_of(demand.unhurried)
  local keys, bodies, detailed, held, since = {}, {}, {}, {}, int(now)
  local count, bytes, full = 0, 0, false

  for _, queue in ipairs(queues_in_turn(demand)) do
    local sources, wanted = sources_of(queue, known, unhurried), demand.jobs - count
    local chosen, from = {}, nil
    if #sources == 1 then
      chosen = call('ZRANGE', sources[1].index, '0', int(wanted - 1))
    elseif #sources > 1 then
      chosen, from = take(sources, false, wanted)
    end
    local stored = chosen[1] and call('HMGET', BODIES, unpack(chosen))
    local details = chosen[1] and call('EXISTS', DETAILS) == 1 and call('HMGET', DETAILS, unpack(chosen)) or {}

    for i = 1, #chosen do
      local key, body, source = chosen[i], stored[i], from and from[i] or sources[1]
      full = bytes > MAX_CLAIM_BYTES or (source.unhurried and count >= demand.slots)
      if full then break end
      if not body or string.find(body, source.line, 1, true) ~= 1 then
        body = source.line .. '\n' -- lost or overwritten: it will fail as unreadable, where it can be seen
        call('HSET', BODIES, key, body)
      end
      if details[i] then
        detailed[#detailed + 1], detailed[#detailed + 2] = key, details[i]
        bytes = bytes + (cmsgpack.unpack(details[i]).body_bytes or 0)
      end
      count = count + 1
      keys[count], bodies[count], held[2 * count - 1], held[2 * count] = key, body, key, since
      source.taken[#source.taken + 1] = key
    end

    for _, source in ipairs(sources) do
      if source.taken[1] then move(source.line, source.taken, 'pending', 'processing') end
      if #source.taken == source.stop then withdraw(source.line) end
    end
    if full or count == demand.jobs then break end
  end

  if count > 0 then call('HSET', session, unpack(held)) end
  return keys, bodies, detailed
end
