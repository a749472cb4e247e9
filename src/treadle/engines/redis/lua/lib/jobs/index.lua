-- Moving jobs into and out of indexes, many with one command. `scores` is nil when every priority is 0.
--#include lib/keys

local function queue_of(line)
  return string.match(line, '^[^\t]*')
end

local scratch = {} -- kept between calls, since growing a table costs more than filling it

local function zadd(index, keys, scores, same_score)
  for i = 1, #keys do
    scratch[2 * i - 1], scratch[2 * i] = scores and scores[i] or same_score, keys[i]
  end
  call('ZADD', index, unpack(scratch, 1, 2 * #keys))
end

-- `first` is given for new jobs of priority 0. See `ready:<queue>` in the key map.
local function mark_ready(line, first)
  local queue = queue_of(line)
  if call('ZADD', PREFIX .. 'ready:' .. queue, 'LT', first or '0', line) == 1 then
    call('ZADD', PREFIX .. 'ready', '0', queue)
    call('SADD', PREFIX .. 'lines', line)
    publish('work', line)
  end
end

local function add_to_index(state, line, keys, scores, new)
  zadd(PREFIX .. state .. ':' .. line, keys, scores, '0')
  if scores then
    local prioritized = {}
    for i = 1, #keys do
      if scores[i] ~= '0' then prioritized[#prioritized + 1] = keys[i] end
    end
    if #prioritized > 0 then zadd(PREFIX .. 'aged:' .. state .. ':' .. line, prioritized, nil, '0') end
  end
  if state == 'pending' then mark_ready(line, new and not scores and keys[1]) end
end

-- Takes jobs out of an index and returns their scores. It is quicker if they are known to be the index's `first`,
-- or the index to be `flat`: to have no priorities.
local function remove_from_index(state, line, keys, first, flat)
  local index, by_age, scores = PREFIX .. state .. ':' .. line, not flat and PREFIX .. 'aged:' .. state .. ':' .. line, nil
  if by_age and call('EXISTS', by_age) == 1 and call('ZREM', by_age, unpack(keys)) > 0 then
    scores = call('ZMSCORE', index, unpack(keys))
  end
  if first then call('ZREMRANGEBYRANK', index, '0', int(#keys - 1)) else call('ZREM', index, unpack(keys)) end
  return scores
end

local function move_jobs(line, keys, from, to, first, flat)
  local scores = remove_from_index(from, line, keys, first, flat)
  add_to_index(to, line, keys, scores)
  return scores
end

local function unmark_ready(line)
  local queue = queue_of(line)
  call('ZREM', PREFIX .. 'ready:' .. queue, line)
  if call('EXISTS', PREFIX .. 'ready:' .. queue) == 0 then call('ZREM', PREFIX .. 'ready', queue) end
end
