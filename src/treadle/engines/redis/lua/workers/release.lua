#!lua flags=allow-oom
-- Ends a session, a piece at a time. ARGV: session, note for its jobs' histories, 1 to act only if it has expired.
-- Reply: 1 when there is nothing left to do.
--#include lib/keys
--#include lib/jobs/records
--#include lib/jobs/propagate
--#include lib/jobs/sessions

local name, note, if_expired = ARGV[1], ARGV[2], ARGV[3] == '1'
local expires = call('ZSCORE', SESSIONS, name)
if not expires or (if_expired and tonumber(expires) >= now) then return 1 end

local keys = held_by(name)
call('HDEL', session_key(name), 'synced')
requeue(name, {unpack(keys, 1, math.min(#keys, MAX_REQUEUED))}, note)
flush_changes()
if #keys > MAX_REQUEUED then return 0 end
call('DEL', session_key(name))
call('ZREM', SESSIONS, name)
return 1
