-- Defines the functions that move jobs between indexes and keep the ready lists up to date, such as `move_jobs` and
-- `mark_ready`. An index is the sorted set of one line's jobs in one state. The indexes of the jobs' tags follow.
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

local function write_index(state, line, keys, scores)
  zadd(PREFIX .. state .. ':' .. line, keys, scores, '0')
  if scores then
    local prioritized = {}
    for i = 1, #keys do
      if scores[i] ~= '0' then prioritized[#prioritized + 1] = keys[i] end
    end
    if #prioritized > 0 then zadd(PREFIX .. 'aged:' .. state .. ':' .. line, prioritized, nil, '0') end
  end
end

-- Puts jobs into the index of a state. `new` says that they were only just stored.
local function add_to_index(state, line, keys, scores, new)
  write_index(state, line, keys, scores)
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

-- These are the unique names that were freed in this script.
local freed_uniques = {}

-- This says whether any job has tags, and is nil until the script needs to know.
local any_tags

-- Moves those of the jobs that have tags between their tags' indexes. `from` is nil for new jobs, and `to` is nil for
-- deleted ones. When a tag's last unfinished job has gone, it frees the unique names of the tag's ends. Jobs that are the
-- `first` of their line are also the first of their tags.
local function move_in_tags(line, keys, scores, from, to, first)
  if any_tags == nil then any_tags = call('EXISTS', PREFIX .. 'tags') == 1 end
  if not any_tags then return end
  local alike, is_over = {}, {completed = true, failed = true, cancelled = true}
  local stored = call('HMGET', PREFIX .. 'tags', unpack(keys))
  for i = 1, #keys do
    local tags = stored[i]
    if tags then
      local jobs = alike[tags] or {count = 0, scores = scores and {}}
      local count = jobs.count + 1
      alike[tags], jobs.count, jobs[count] = jobs, count, keys[i]
      if scores then jobs.scores[count] = scores[i] end
    end
  end
  local unfinished = (to and not is_over[to] and 1 or 0) - (from and not is_over[from] and 1 or 0)
  for tags, jobs in pairs(alike) do
    for tag in string.gmatch(tags, '[^\t]+') do
      local totals = PREFIX .. 'tag:' .. tag
      if from then remove_from_index(from, line .. '\t' .. tag, jobs, first, not scores) end
      if to then write_index(to, line .. '\t' .. tag, jobs, jobs.scores) end
      if not (from and to) and call('HINCRBY', totals, line, to and #jobs or -#jobs) == 0 then call('HDEL', totals, line) end
      if unfinished ~= 0 and call('HINCRBY', totals, '', unfinished * #jobs) == 0 then
        call('HDEL', totals, '')
        for _, name in ipairs(call('SMEMBERS', PREFIX .. 'tag_ends:' .. tag)) do freed_uniques[name] = true end
      end
    end
  end
end

local function move_jobs(line, keys, from, to, first, flat)
  local scores = remove_from_index(from, line, keys, first, flat)
  add_to_index(to, line, keys, scores)
  move_in_tags(line, keys, scores, from, to, first)
  return scores
end

-- Removes a line from the ready list, and its queue too if that was the queue's last line.
local function unmark_ready(line)
  local queue = queue_of(line)
  call('ZREM', PREFIX .. 'ready:' .. queue, line)
  if call('EXISTS', PREFIX .. 'ready:' .. queue) == 0 then call('ZREM', PREFIX .. 'ready', queue) end
end
