#!lua flags=no-writes
-- KEYS: keys. Reply: the size of each one's value.

local sizes = {}
for i, key in ipairs(KEYS) do sizes[i] = redis.call('STRLEN', key) end
return sizes
