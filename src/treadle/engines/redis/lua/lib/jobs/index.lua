-- Defines the functions that move jobs between indexes and keep the ready lists up to date, such as `move_jobs` and
-- `mark_ready`. An index is the sorted set of one line's jobs in one state.
-- They handle many jobs with one command. A `scores` argument is nil when every priority is 0.
--#include lib/keys

local function queue_of(line)
  return string.match(line, '^[^\t]*')
end

-- This table is reused for the arguments of commands, since growing a table costs more than filling it.
local scratch = {}

local function zadd(index, keys, scores, same_score)
  for i = 1, #keys do
    scratch[2 * i - 1], scratch[2 * i] = scores and scores[i] or same_score, keys[i]
  end
  call('ZADD', index, unpack(scratch, 1, 2 * #keys))
end

-- Lists a line as having pending jobs, and wakes the workers if it was not listed. `first` is the lowest key, and is
-- given only for new jobs of priority 0. See `ready:<queue>` in the key map.
local function mark_ready(line, first)
  local queue = queue_of(line)
  if call('ZADD', PREFIX .. 'ready:' .. queue, 'LT', first or '0', line) == 1 then
    call('ZADD', PREFIX .. 'ready', '0', queue)
    call('SADD', PREFIX .. 'lines', line)
    publish('work', line)
  end
end

-- Puts jobs into the index of a state. `new` says that they were only just stored.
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

-- Takes jobs out of an index and returns their scores. It is quicker if the caller knows that they are the index's
-- `first` jobs, or that the index is `flat`, which means that it has no priorities.
local function remove_from_index(state, line, keys, first, flat)
  local index = PREFIX .. state .. ':' .. line
  local by_age, scores = not flat and PREFIX .. 'aged:' .. state .. ':' .. line, nil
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

-- Removes a line from the ready list, and its queue too if that was the queue's last line.
local function unmark_ready(line)
  local queue = queue_of(line)
  call('ZREM', PREFIX .. 'ready:' .. queue, line)
  if call('EXISTS', PREFIX .. 'ready:' .. queue) == 0 then call('ZREM', PREFIX .. 'ready', queue) end
end
