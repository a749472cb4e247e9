-- The one batch that a priority queue or a pipe has on its way to the jobs. Needs STAGED and SOURCE.

local function staged()
  local stored = redis.call('HGET', STAGED, SOURCE)
  return stored and cmsgpack.unpack(stored)
end

-- Numbers start from the time, so they stay above the source's fence even if this shard lost its data.
local function stage(batch)
  local time = redis.call('TIME')
  local number = math.max(time[1] * 1000000 + time[2], (redis.call('HGET', STAGED, '') or 0) + 1)
  redis.call('HSET', STAGED, '', string.format('%d', number), SOURCE, cmsgpack.pack({number, batch}))
  return {number, batch}
end
