#!lua flags=allow-oom
-- Adds a block to the output of a running job.
-- KEYS is as in lib/keys.lua. ARGV holds the fields of a `NewOutput`, in order.
-- Returns nothing, or a CONDITION error if the session no longer holds the job. It is safe to repeat.
--#include lib/keys
--#include lib/jobs/records

local session, key, offset, count, data = unpack(ARGV)
if call('HEXISTS', session_key(session), key) == 0 then return redis.error_reply('CONDITION failed') end
local job, OUTPUT = load({key})[1], PREFIX .. 'output:' .. key
if (job.details.output_bytes or 0) == tonumber(offset) then
  local position = int(count + (call('ZRANGE', OUTPUT, '-1', '-1', 'WITHSCORES')[2] or 0))
  call('ZADD', OUTPUT, position, position .. ' ' .. data)
  job.details.output_bytes = offset + #data
  save(job)
end
