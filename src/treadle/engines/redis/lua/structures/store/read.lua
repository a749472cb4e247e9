#!lua flags=no-writes
-- KEYS: keys. ARGV: most bytes. Reply: the keys' values if they are less than that in all. Otherwise the reply is how
-- many of the keys it takes to reach that, since Lua is slow to copy large values.

local budget = tonumber(ARGV[1])
for i, key in ipairs(KEYS) do
  budget = budget - redis.call('STRLEN', key)
  if budget <= 0 then return i end
end
return redis.call('MGET', unpack(KEYS))
