-- What the scripts of a priority queue share. KEYS: the queue, the names, the staged batches. ARGV[1]: its name.

local QUEUE, NAMES, STAGED, NAME = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local SOURCE = 'queue ' .. NAME
local HAS_LARGE = 'large ' .. NAME -- a field of STAGED, from when a large item is pushed until the queue is empty

-- pcall, since it runs after items have left, and a broken index must not lose them.
local function unlist_if_empty()
  if redis.call('EXISTS', QUEUE) == 0 and redis.pcall('HEXISTS', STAGED, SOURCE) == 0 then
    redis.pcall('SREM', NAMES, NAME)
    redis.pcall('HDEL', STAGED, HAS_LARGE)
  end
end
