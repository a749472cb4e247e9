-- Adding jobs to indexes, many with one command. `scores` is nil when every priority is 0.

local function queue_of(line)
  return string.match(line, '^[^\t]*')
end

local function zadd(index, keys, scores, same_score)
  local words = {}
  for i = 1, #keys do
    words[2 * i - 1], words[2 * i] = scores and scores[i] or same_score, keys[i]
  end
  call('ZADD', index, unpack(words))
end

local function announce(line)
  local queue = queue_of(line)
  if call('SADD', PREFIX .. 'ready:' .. queue, line) == 1 then
    call('ZADD', PREFIX .. 'ready', '0', queue)
    call('SADD', PREFIX .. 'lines', line)
    publish('work', line)
  end
end

local function enter(state, line, keys, scores)
  zadd(PREFIX .. state .. ':' .. line, keys, scores, '0')
  if scores then
    local ranked = {}
    for i = 1, #keys do
      if scores[i] ~= '0' then ranked[#ranked + 1] = keys[i] end
    end
    if #ranked > 0 then zadd(PREFIX .. 'aged:' .. state .. ':' .. line, ranked, nil, '0') end
  end
  if state == 'pending' then announce(line) end
end
