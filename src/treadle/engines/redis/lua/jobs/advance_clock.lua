#!lua flags=allow-oom
-- Moves the namespace's clock forward, for tests.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. The number of microseconds follows.
-- Returns 1. Leases move forward too, so no worker expires. A resent call is applied once.
--#include lib/keys
--#include lib/once

call('HINCRBY', META, CLOCK_OFFSET, ARGV[3])
for _, name in ipairs(call('ZRANGE', PREFIX .. 'sessions', 0, -1)) do
  call('ZINCRBY', PREFIX .. 'sessions', ARGV[3], name)
end
publish('work', '')
return remember_reply(1)
