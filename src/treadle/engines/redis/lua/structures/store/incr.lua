#!lua
-- KEYS: the key. ARGV: the amount, options of SET for a new key.
-- Reply: the count as text, since Lua would round it; nil if it is no counter or would overflow.

if redis.call('SET', KEYS[1], ARGV[1], 'NX', unpack(ARGV, 2)) then return ARGV[1] end
if type(redis.pcall('INCRBY', KEYS[1], ARGV[1])) == 'number' then return redis.call('GET', KEYS[1]) end
redis.call('STRLEN', KEYS[1])  -- raises for a key of the wrong type
return false
