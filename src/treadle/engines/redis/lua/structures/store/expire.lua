#!lua flags=allow-oom
-- Sets or removes a key's lifetime.
-- KEYS[1] is the key, and ARGV[1] is its new lifetime in milliseconds, or '' to keep it for ever.
-- Returns 1 if the key exists, or else 0. The value does not change.

if ARGV[1] ~= '' then return redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
redis.call('PERSIST', KEYS[1])
return redis.call('EXISTS', KEYS[1])
