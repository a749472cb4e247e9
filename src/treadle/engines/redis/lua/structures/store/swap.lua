#!lua
-- KEYS: the key. ARGV: what it must hold, what it is to hold, options of SET. Reply: whether it was set.

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
