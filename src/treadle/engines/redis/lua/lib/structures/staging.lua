-- The one batch that a priority queue or a pipe has on its way to the jobs.

local function staged(hash, source)
  local stored = redis.call('HGET', hash, source)
  return stored and cmsgpack.unpack(stored)
end

-- Numbers start from the time, so they stay above the source's fence even if this shard lost its data.
local function stage(hash, source, batch)
  local time = redis.call('TIME')
  local number = math.max(time[1] * 1000000 + time[2], (redis.call('HGET', hash, '') or 0) + 1)
  redis.call('HSET', hash, '', string.format('%d', number), source, cmsgpack.pack({number, batch}))
  return {number, batch}
end
