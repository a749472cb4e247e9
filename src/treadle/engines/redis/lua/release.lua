#!lua flags=allow-oom
-- Ends a session, a piece at a time. ARGV: session, note for its jobs' histories, 1 to act only if it has expired.
-- Reply: 1 when there is nothing left to do.
--#include keys
--#include index
--#include jobs
--#include sessions

local name, note, if_expired, PIECE = ARGV[1], ARGV[2], ARGV[3] == '1', 400
local session, expires = session_key(name), call('ZSCORE', SESSIONS, name)
if not expires or (if_expired and tonumber(expires) >= now) then return 1 end

local keys = held_by(session)
call('HDEL', session, 'synced')
give_back(session, {unpack(keys, 1, math.min(#keys, PIECE))}, note)
if #keys > PIECE then return 0 end
call('DEL', session)
call('ZREM', SESSIONS, name)
return 1
