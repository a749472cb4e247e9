-- Defines names for the arguments that all scripts of a priority queue share, and `unlist_if_empty`.
-- KEYS holds the queue, the set of all queues' names, and the hash of staged batches. ARGV[1] is the queue's name.

local QUEUE, NAMES, STAGED, NAME = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local SOURCE = 'queue ' .. NAME
-- This field of STAGED is set from when a large item is pushed until the queue is empty.
local HAS_LARGE = 'large ' .. NAME

-- Removes an empty queue from the set of names. It uses pcall because items have already left the queue, and an error
-- here would lose them.
local function unlist_if_empty()
  if redis.call('EXISTS', QUEUE) == 0 and redis.pcall('HEXISTS', STAGED, SOURCE) == 0 then
    redis.pcall('SREM', NAMES, NAME)
    redis.pcall('HDEL', STAGED, HAS_LARGE)
  end
end
