-- Defines `read_piece`, which reads items of a priority queue up to a byte limit.
-- Redis cannot give an item's size without copying the item. So a queue that is marked as having large items is read
-- one item at a time. Other programs do not set that mark, so any other queue is read in growing strides, each sized by
-- the items seen so far.
--#include lib/structures/queue

-- Returns up to `count` items from the rank `first`, ending where they reach `most_bytes`, and how many items that is.
-- With `scored`, each item is followed by its priority. The third result, if there is one, is the same list joined by
-- NUL, which is quicker to send.
local function read_piece(first, count, descending, most_bytes, scored)
  local command, width = descending and 'ZREVRANGE' or 'ZRANGE', scored and 2 or 1
  local growth = count > 1 and redis.call('HEXISTS', STAGED, HAS_LARGE) == 0 and 128 or 0
  local words, seen, bytes, stride = {}, 0, 0, 1
  while true do
    local start, stop = string.format('%d', first + seen), string.format('%d', first + seen + stride - 1)
    local found = scored and redis.call(command, QUEUE, start, stop, 'WITHSCORES')
      or redis.call(command, QUEUE, start, stop)
    local held = seen * width
    for i = 1, #found, width do
      local item = found[i]
      words[held + i], bytes, seen = item, bytes + #item, seen + 1
      if scored then words[held + i + 1] = found[i + 1] end
      if bytes >= most_bytes then return words, seen end
    end
    if seen == count or #found < stride * width then break end
    stride = math.max(1, math.min(count - seen, growth * seen, math.floor((most_bytes - bytes) * seen / (bytes + 1))))
  end
  return words, seen, #words > 1 and not string.find(table.concat(words), '\0', 1, true) and table.concat(words, '\0')
end
