#!lua
-- KEYS: the queue, the names. ARGV: its name, then priorities and items. Reply: how many were new.

local added = redis.call('ZADD', KEYS[1], 'NX', unpack(ARGV, 2))
redis.call('SADD', KEYS[2], ARGV[1])
return added
