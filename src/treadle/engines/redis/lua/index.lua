-- Adding jobs to indexes, many with one command. `scores` is nil when every priority is 0.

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
local function announce(line, first)
  local queue = queue_of(line)
  if call('ZADD', PREFIX .. 'ready:' .. queue, 'LT', first or '0', line) == 1 then
    call('ZADD', PREFIX .. 'ready', '0', queue)
    call('SADD', PREFIX .. 'lines', line)
    publish('work', line)
  end
end

local function enter(state, line, keys, scores, new)
  zadd(PREFIX .. state .. ':' .. line, keys, scores, '0')
  if scores then
    local ranked = {}
    for i = 1, #keys do
      if scores[i] ~= '0' then ranked[#ranked + 1] = keys[i] end
    end
    if #ranked > 0 then zadd(PREFIX .. 'aged:' .. state .. ':' .. line, ranked, nil, '0') end
  end
  if state == 'pending' then announce(line, new and not scores and keys[1]) end
end
