#!lua
-- The commonest write: one plain, small job of priority 0. It defines nothing that it does not call.
-- ARGV: sender, number, line, stored body. Reply: the job's key.
--#include keys
--#include once

local line, first = ARGV[3], math.max(now, last_key + 1)
local key = format('%d', first)
call('HSET', BODIES, key, ARGV[4])
call('ZADD', PREFIX .. 'pending:' .. line, '0', key)
call('HSET', META, 'last', key, 'format', '1')
if not call('ZRANK', PREFIX .. 'ready:' .. string.match(line, '^[^\t]*'), line) then
--#include index
  announce(line, key)
end
if heard then tell_of_jobs('enqueued', line, first, 1) end
return remembered(first)
