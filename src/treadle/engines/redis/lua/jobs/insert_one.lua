#!lua
-- Stores one small job that has no options. This is the commonest write, so it defines as few functions as it can.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. The job's line, stored body and score
-- follow.
-- Returns the job's key. A resent call is applied once.
--#include lib/keys
--#include lib/once
--#include lib/events

local line, score, first = ARGV[3], ARGV[5], math.max(now, last_key + 1)
local key = format('%d', first)
call('HSET', BODIES, key, ARGV[4])
call('HSET', META, 'last', key)
if score == '0' and call('ZRANK', PREFIX .. 'ready:' .. string.match(line, '^[^\t]*'), line) then
  call('ZADD', PREFIX .. 'pending:' .. line, '0', key)
else
--#include lib/jobs/index
--#include lib/jobs/hand_over
  local scores = score ~= '0' and {score}
  if not keys_are_ahead and hand_over(line, key, ARGV[4], '') then
    call('SADD', PREFIX .. 'lines', line)
    write_index('processing', line, {key}, scores)
  else
    add_to_index('pending', line, {key}, scores, true)
  end
end
if keys_are_ahead then
--#include lib/jobs/records
  save({key = key, line = line, details = {created = now}})
end
if has_listeners then publish_job_event('enqueued', line, first, 1) end
return remember_reply(first)
