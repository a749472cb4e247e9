#!lua
-- Sets a key only if it holds an expected value, in one atomic step.
-- KEYS[1] is the key. ARGV holds the expected value, the new value, and then the options of SET.
-- Returns 1 if the key was set, or else 0.

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV, 2))
return 1
