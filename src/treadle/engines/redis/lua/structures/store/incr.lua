#!lua
-- Adds to a counter, and creates it if it does not exist.
-- KEYS[1] is the key. ARGV holds the amount, and then the options of SET for a new key.
-- Returns the count as text, since Lua would round it. If the value is not an integer or would overflow, it changes
-- nothing and returns nil.

if redis.call('SET', KEYS[1], ARGV[1], 'NX', unpack(ARGV, 2)) then return ARGV[1] end
if type(redis.pcall('INCRBY', KEYS[1], ARGV[1])) == 'number' then return redis.call('GET', KEYS[1]) end
-- This raises an error for a key of the wrong type.
redis.call('STRLEN', KEYS[1])
return false
