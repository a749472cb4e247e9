#!lua flags=allow-oom
-- KEYS: the key. ARGV: its new lifetime in milliseconds, or '' for ever. Reply: whether it exists.

if ARGV[1] ~= '' then return redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
redis.call('PERSIST', KEYS[1])
return redis.call('EXISTS', KEYS[1])
