#!lua flags=allow-oom
-- Gives a lock to a session, unless a session with a live lease holds it.
-- KEYS is as in lib/keys.lua. ARGV holds the lock's name and the session.
-- Returns the session that holds the lock now, and the time left on that session's lease.
-- A lock has one holder, and changes hands only after the holder's lease has ended.
--#include lib/keys

local function lease_left(session)
  return (call('ZSCORE', PREFIX .. 'sessions', session) or 0) - now
end

local holder = call('HGET', PREFIX .. 'leaders', ARGV[1])
if not holder or lease_left(holder) < 0 then
  holder = ARGV[2]
  call('HSET', PREFIX .. 'leaders', ARGV[1], holder)
end
return {holder, math.max(lease_left(holder), 0)}
