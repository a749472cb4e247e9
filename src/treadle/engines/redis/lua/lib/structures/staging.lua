-- Defines `staged`, `stage` and `unstage`, which read, write and delete a source's staged batch. A source is a priority
-- queue or a pipe, and it has at most one batch that is waiting to become jobs. `hash` holds the batches, with a field
-- for each `source`.

local function staged(hash, source)
  local stored = redis.call('HGET', hash, source)
  return stored and cmsgpack.unpack(stored)
end

-- Stages a batch, and returns its number and the batch. Numbers start from the time, so they stay above the source's
-- fence even if this shard has lost its data.
local function stage(hash, source, batch)
  local time = redis.call('TIME')
  local number = math.max(time[1] * 1000000 + time[2], (redis.call('HGET', hash, '') or 0) + 1)
  redis.call('HSET', hash, '', string.format('%d', number), source, cmsgpack.pack({number, batch}))
  return {number, batch}
end

-- Deletes the staged batch if it has this number, and returns whether it did.
local function unstage(hash, source, number)
  local batch = staged(hash, source)
  return batch and batch[1] == tonumber(number) and redis.call('HDEL', hash, source)
end
