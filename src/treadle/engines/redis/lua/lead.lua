#!lua flags=allow-oom
-- Gives a session the lead of a failover group, unless one with a live lease has it.
-- ARGV: group, session. Reply: the leader, and its lease left.
--#include keys

local function lease_left(session)
  return (call('ZSCORE', PREFIX .. 'sessions', session) or 0) - now
end

local leader = call('HGET', PREFIX .. 'leaders', ARGV[1])
if not leader or lease_left(leader) < 0 then
  leader = ARGV[2]
  call('HSET', PREFIX .. 'leaders', ARGV[1], leader)
end
return {leader, math.max(lease_left(leader), 0)}
