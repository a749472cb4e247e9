#!lua flags=allow-oom
-- Ends a session and requeues its jobs, a limited number in each call.
-- KEYS is as in lib/keys.lua. ARGV holds the session, a note for its jobs' histories, and 1 to act only if its lease
-- has expired.
-- Returns 1 when there is nothing left to do, or else 0. The session is deleted only when it holds no job and no quota.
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
call('ZREM', PREFIX .. 'offers', name)
return 1
