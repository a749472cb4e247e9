#!lua flags=allow-oom
-- ARGV: sender, number, microseconds.
--#include lib/keys
--#include lib/once

call('HINCRBY', META, 'offset', ARGV[3])
for _, name in ipairs(call('ZRANGE', PREFIX .. 'sessions', 0, -1)) do
  call('ZINCRBY', PREFIX .. 'sessions', ARGV[3], name)
end
publish('work', '')
return remember_reply(1)
