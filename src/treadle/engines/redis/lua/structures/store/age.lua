#!lua flags=allow-oom
-- KEYS: the key. ARGV: milliseconds to take off its lifetime, if it has one.

local left = redis.call('PTTL', KEYS[1])
if left >= 0 then redis.call('PEXPIRE', KEYS[1], string.format('%d', left - ARGV[1])) end
