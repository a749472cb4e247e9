#!lua flags=no-writes
-- Reads several values, if they are small enough to pass through Lua, which is slow to copy large ones.
-- KEYS holds the keys, and ARGV[1] is the byte limit.
-- Returns the values if they are under the limit together, or else how many of the keys it takes to reach the limit. It
-- writes nothing.

local budget = tonumber(ARGV[1])
for i, key in ipairs(KEYS) do
  budget = budget - redis.call('STRLEN', key)
  if budget <= 0 then return i end
end
return redis.call('MGET', unpack(KEYS))
