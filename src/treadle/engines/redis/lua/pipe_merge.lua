#!lua
-- KEYS: target, sources. Reply: the target's members.

redis.call('SUNIONSTORE', KEYS[1], unpack(KEYS))
return redis.call('SMEMBERS', KEYS[1])
