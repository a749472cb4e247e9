-- Defines `claim_jobs`, which chooses pending jobs for a worker and marks them as processing, and its helpers.
--
-- A claim goes through the queues in turn. For each, `sources_of` lists where its pending jobs are, `choose` takes the
-- best of them, and `close_sources` moves those to `processing`. A source is one line's jobs that have no lane, or one
-- line's lanes. Besides the fields that lib/jobs/merge.lua describes, a source has these:
--   line, gate   its line, and the `Gate` of that line's task or NO_GATE
--   keys         the jobs that have been taken from it
--   peek         set only for lanes, whose order changes as their jobs are taken
--   flat         none of its jobs has a priority
--   unscored     its line's score in the queue's ready list is 0, so nothing is known of the line's oldest job
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/merge
--#include lib/exchange/hints
--#include lib/exchange/slow_path

local MAX_REFUSALS, NO_GATE = 500, {}

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

-- Returns the queues to try, in round-robin order after `demand.after_queue`. If the round has more queues than one
-- claim may look at, the list is longer than that limit, so that the caller can tell.
local function next_queues(demand)
  local after, most = demand.after_queue or '', $MAX_CLAIM_LINES
  local last, wanted, queues = demand.until_queue or after, demand.queues and set_of(demand.queues), {}
  local function add(from, to)
    local limit = wanted and '-1' or int(most + 1 - #queues)
    for _, queue in ipairs(call('ZRANGE', PREFIX .. 'ready', from, to, 'BYLEX', 'LIMIT', '0', limit)) do
      if not wanted or wanted[queue] then queues[#queues + 1] = queue end
    end
  end
  if demand.until_queue and call('ZLEXCOUNT', PREFIX .. 'ready', '(' .. after, '[' .. last) > 0 then
    add('(' .. after, '[' .. last)
  else
    add('(' .. after, '+')
    if last ~= '' then add('-', '[' .. last) end
  end
  return queues
end

-- Adds a line's sources for `merge_sources`: one for its jobs with no lane, and one for its lanes. The line is `scored`
-- if its score in the ready list is above 0, which means that it has no priorities and no lanes.
local function add_sources(sources, line, gate, scored)
  local pending, turns = PREFIX .. 'pending:' .. line, PREFIX .. 'turns:' .. line
  -- A scored line with no gate is simply read until it ends, so its size is not needed.
  local size = scored and gate == NO_GATE and math.huge or call('ZCARD', pending)
  local has_lanes = not scored and call('EXISTS', turns) == 1
  if size == 0 and not has_lanes then
    sources.empty[#sources.empty + 1] = line
  elseif not (gate.limit and load_slow_path().is_exhausted(gate.limit, gate.limit.name, line, '')) then
    if size > 0 and (not gate.batch or load_slow_path().batch_is_due(gate, line, size)) then
      local flat = scored or not has_lanes and call('EXISTS', PREFIX .. 'aged:pending:' .. line) == 0
      sources[#sources + 1] = {
        index = pending, line = line, gate = gate, keys = {}, flat = flat, unscored = not scored, rank = 0,
        stop = size, score = 0, order = 0, step = 0, key = false, page = false, page_start = 0, page_stop = 0,
      }
    end
    if has_lanes then
      sources[#sources + 1] = {
        index = turns, line = line, gate = gate, keys = {}, peek = load_slow_path().peek_at_lanes,
        turns = {}, served = 0,
      }
    end
  end
end

-- Returns the sources of a queue. Scored lines are listed oldest first, so a claim of n jobs needs only n of those that
-- have no gate. If it leaves lines out, it also returns a key limit, below which those lines have no job.
local function sources_of(queue, known, gates, wanted)
  local ready, sources, plain, rank, size = PREFIX .. 'ready:' .. queue, {empty = {}}, 0, 0, wanted + 1
  local unscored = call('ZCOUNT', ready, '0', '0')
  repeat
    local page = call('ZRANGE', ready, int(rank), int(rank + size - 1))
    for i, line in ipairs(page) do
      local task, scored = string.sub(line, #queue + 2), rank + i > unscored
      if known[task] then
        if plain >= wanted then return sources, tonumber(call('ZSCORE', ready, line)) end
        add_sources(sources, line, gates[task] or NO_GATE, scored)
        if scored and not gates[task] then plain = plain + 1 end
      end
    end
    local ended = #page < size
    rank, size = rank + size, 2 * size
  until ended
  return sources
end

-- Adds one queue's jobs to `claim` in running order. It stops at the key limit, since a line that was left out may have
-- an older job. Returns whether the claim has room for more.
local function choose(claim, sources, key_limit, demand)
  local keys, lines, count = claim.keys, claim.lines, #claim.keys
  local function take(source, key)
    count = count + 1
    keys[count], lines[count], source.keys[#source.keys + 1] = key, source.line, key
  end
  local function take_first(source, most)
    local first, line = call('ZRANGE', source.index, '0', int(most - 1)), source.line
    for i = 1, #first do keys[count + i], lines[count + i] = first[i], line end
    source.keys, source.rank, source.key, count = first, #first, first[#first], count + #first
  end
  -- Takes the next job of a source that has lanes or a gate, if its limits allow. Returns whether to go on.
  local function take_if_admitted(source)
    if source.gate.no_prefetch and count >= demand.slots then return false end
    local key, holds = load_slow_path().admit(source)
    if not key then
      claim.refusals = claim.refusals + 1
      return claim.refusals < MAX_REFUSALS
    end
    if holds ~= '' then claim.holds[#claim.holds + 1], claim.holds[#claim.holds + 2] = key, holds end
    if source.gate.batch and not source.peek then
      take_first(source, source.gate.batch)
      claim.starting = count -- The whole batch needs only one slot.
      return false
    end
    take(source, key)
    return count < demand.jobs
  end

  -- A single plain source needs no merging.
  if #sources == 1 and not key_limit and sources[1].gate == NO_GATE and not sources[1].peek then
    take_first(sources[1], demand.jobs - count)
    return count < demand.jobs
  end
  local page, reached_key_limit = page_size(sources, demand.jobs - count), false
  for _, source in ipairs(sources) do
    if source.peek then source.page_size = math.min(page, demand.jobs - count) end
  end
  local stopped = merge_sources(sources, false, 1, page, function(source)
    if key_limit and (source.score > 0 or source.score == 0 and source.order > key_limit) then
      reached_key_limit, source.rank = true, source.rank and source.rank - 1 -- The job was read but not taken.
      return false
    end
    if source.gate ~= NO_GATE or source.peek then return take_if_admitted(source) end
    take(source, source.key)
    return count < demand.jobs
  end)
  return reached_key_limit or not stopped
end

-- Marks the chosen jobs as processing, adds their lines to `claim.served`, and removes empty lines from the ready list. It
-- also raises the scores of the other lines where that saves a later claim some work.
local function close_sources(claim, queue, sources, key_limit)
  local lines, firsts = {}, {}
  for _, source in ipairs(sources) do
    if source.peek then load_slow_path().close_page(source) end
    local state, first = source.peek and 'laned' or 'pending', not source.peek and source.gate == NO_GATE
    if source.keys[1] then
      move_jobs(source.line, source.keys, state, 'processing', first, source.flat)
      claim.served[#claim.served + 1] = source.line
    end
  end
  for _, source in ipairs(sources) do
    local line, unread = source.line, source.page and source.rank < source.page_stop
    if not unread and call('EXISTS', PREFIX .. 'pending:' .. line, PREFIX .. 'turns:' .. line) == 0 then
      unmark_ready(line)
    elseif source.flat and source.gate == NO_GATE and (key_limit or source.unscored) then
      lines[#lines + 1], firsts[#firsts + 1] = line, source.key
    end
  end
  for _, line in ipairs(sources.empty) do unmark_ready(line) end
  for at = 1, #lines, 1000 do
    local last = math.min(at + 999, #lines)
    zadd(PREFIX .. 'ready:' .. queue, {unpack(lines, at, last)}, {unpack(firsts, at, last)})
  end
end

-- Returns the details of the claimed jobs that have any, as a flat list of keys and details. It also returns how many
-- jobs the claim may keep. A claim ends at the byte limit of a reply, or at a job that could expire while it waits for
-- a slot.
local function read_details(keys, bodies, lines, slots)
  local detailed, count, bytes, find_text = {}, 0, 0, string.find
  for first = 1, #keys, 100 do
    local stored = call('HMGET', DETAILS, unpack(keys, first, math.min(first + 99, #keys)))
    for at = 1, #stored do
      local i, packed = first + at - 1, stored[at]
      if bytes > $MAX_CLAIM_BYTES then return detailed, i - 1 end
      if packed then
        local may_expire = i > slots and find_text(packed, 'expires', 1, true)
        local details = (may_expire or #bodies[i] == #lines[i] + 1) and cmsgpack.unpack(packed)
        if may_expire and details.expires and not details.history then return detailed, i - 1 end
        count, bytes = count + 2, bytes + #packed + (details and details.body_bytes or 0)
        detailed[count - 1], detailed[count] = keys[i], packed
      end
    end
  end
  return detailed, #keys
end

-- Returns the claimed jobs' keys, stored bodies and details. Jobs that the claim may not keep are requeued.
local function read_claimed(name, claim, slots)
  local keys, lines = claim.keys, claim.lines
  local bodies, find_text = call('HMGET', BODIES, unpack(keys)), string.find
  for i = 1, #keys do
    if not bodies[i] or find_text(bodies[i], lines[i], 1, true) ~= 1 then
      -- The body was lost or overwritten. An empty body makes the job fail as unreadable, where users can see it.
      bodies[i] = lines[i] .. '\n'
      call('HSET', BODIES, keys[i], bodies[i])
    end
  end
  if not may_have_details(keys, claim.served) then return keys, bodies, {} end
  local detailed, kept = read_details(keys, bodies, lines, slots)
  if kept == #keys then return keys, bodies, detailed end
  load_slow_path().cut_claim(name, {unpack(keys, kept + 1)})
  hints.cut = true
  return {unpack(keys, 1, kept)}, {unpack(bodies, 1, kept)}, detailed
end

-- Adds a queue's jobs to `claim`, and returns whether the claim has room for more. A queue with very many lines takes
-- several passes, each of which ends at a key limit.
local function claim_from(queue, claim, known, demand)
  while true do
    local sources, key_limit = sources_of(queue, known, demand.gates or {}, demand.jobs - #claim.keys)
    local has_room = choose(claim, sources, key_limit, demand)
    close_sources(claim, queue, sources, key_limit)
    if not has_room or not key_limit then return has_room end
  end
end

-- Claims jobs for the session `name`, as its `Demand` asks. Returns the three lists of `read_claimed`.
local function claim_jobs(name, demand)
  local claim, known = {keys = {}, lines = {}, served = {}, holds = {}, refusals = 0}, set_of(demand.tasks)
  if slow_path then slow_path.update_turns() end
  local queues = next_queues(demand)
  for i, queue in ipairs(queues) do
    if i > $MAX_CLAIM_LINES then
      hints.stopped_after = queues[i - 1]
      break
    end
    if call('SISMEMBER', PREFIX .. 'paused', queue) == 0 and not claim_from(queue, claim, known, demand) then break end
  end
  if claim.refusals >= MAX_REFUSALS then hints.more = true end
  local keys, since = claim.keys, int(now)
  if #keys == 0 then return {}, {}, {} end
  for i = 1, #keys do scratch[2 * i - 1], scratch[2 * i] = keys[i], since end
  call('HSET', session_key(name), unpack(scratch, 1, 2 * #keys))
  if claim.holds[1] then load_slow_path().save_holds(name, claim.holds) end
  return read_claimed(name, claim, claim.starting or demand.slots)
end
