#!lua flags=allow-oom
-- Shortens a key's lifetime, for tests that advance the clock.
-- KEYS[1] is the key, and ARGV[1] is the number of milliseconds to take off.
-- Returns nothing. A key that never expires is left alone.

local left = redis.call('PTTL', KEYS[1])
if left >= 0 then redis.call('PEXPIRE', KEYS[1], string.format('%d', left - ARGV[1])) end
