#!lua flags=no-writes
-- Measures values without reading them.
-- KEYS holds the keys, and it takes no ARGV.
-- Returns each value's size in bytes, which is 0 for a missing key. It writes nothing.

local sizes = {}
for i, key in ipairs(KEYS) do sizes[i] = redis.call('STRLEN', key) end
return sizes
