-- A priority queue for redis-cli and any other client, with rpq's calling convention.
--
--   redis-cli --eval rpq.lua , push  QUEUE ITEM [PRIORITY]          1 if the item is new, else 0
--   redis-cli --eval rpq.lua , pop   QUEUE [desc|asc] [COUNT]       the items; a negative COUNT means all
--   redis-cli --eval rpq.lua , peek  QUEUE [desc|asc] [COUNT]       the same, left in place; also list, view
--   redis-cli --eval rpq.lua , count QUEUE [MIN] [MAX]              how many; also size
--
-- KEYS are ignored, so it is for one server and the default namespace, where a queue's name is its key.

local action, queue = ARGV[1], ARGV[2]
local NAMES, LIMIT = 'rpq|names', 2 ^ 53

local function argument(position, default)
  if ARGV[position] == nil or ARGV[position] == '' then return default end
  return ARGV[position]
end

local function push()
  local item, priority = argument(3), argument(4, '100')
  if not item then return redis.error_reply('ERR5 The item cannot be empty.') end
  if not tonumber(priority) then return redis.error_reply('ERR6 The priority must be a number.') end
  local added = redis.call('ZADD', queue, 'NX', priority, item)
  redis.call('SADD', NAMES, queue)
  return added
end

local function read(removes)
  local order, count = argument(3, 'desc'), argument(4, '1')
  if order ~= 'desc' and order ~= 'asc' then return redis.error_reply('ERR4 The order must be asc or desc.') end
  if not string.match(count, '^%-?%d+$') then return redis.error_reply('ERR7 The count must be a whole number.') end
  count = tonumber(count) < 0 and LIMIT or math.min(tonumber(count), LIMIT)
  if count == 0 then return {} end

  local items = redis.call(order == 'desc' and 'ZREVRANGE' or 'ZRANGE', queue, 0, string.format('%d', count - 1))
  if removes and #items > 0 then
    redis.call(order == 'desc' and 'ZPOPMAX' or 'ZPOPMIN', queue, string.format('%d', #items))
  end
  -- A queue stays listed while some of its items are on their way to become jobs.
  if removes and redis.call('EXISTS', queue) + redis.call('HEXISTS', 'treadle|staged', 'queue ' .. queue) == 0 then
    redis.call('SREM', NAMES, queue)
    redis.call('HDEL', 'treadle|staged', 'large ' .. queue) -- Treadle's note that the queue has large items
  end
  return items
end

if not argument(1) then return redis.error_reply('ERR1 Name an action: push, pop, peek or count.') end
if not argument(2) then return redis.error_reply('ERR2 Name a queue.') end
if action == 'push' then return push() end
if action == 'pop' then return read(true) end
if action == 'peek' or action == 'list' or action == 'view' then return read(false) end
if action == 'count' or action == 'size' then
  return redis.call('ZCOUNT', queue, argument(3, '-inf'), argument(4, '+inf'))
end
return redis.error_reply('ERR3 The action must be push, pop, peek or count.')
