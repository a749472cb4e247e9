#!lua flags=no-writes
-- Lists the workers' sessions, including those whose lease has expired.
-- KEYS is as in lib/keys.lua. It takes no ARGV.
-- Returns [name, lease left, lease end, jobs held, profile] for each session. It writes nothing.
--#include lib/keys

local reply, leases = {}, call('ZRANGE', PREFIX .. 'sessions', 0, -1, 'WITHSCORES')
for i = 1, #leases, 2 do
  local session, expires = PREFIX .. 'session:' .. leases[i], tonumber(leases[i + 1])
  local holds, fields = call('HLEN', session), call('HMGET', session, 'profile', 'number', 'synced', 'offer', 'handed')
  for _, field in ipairs(fields) do holds = holds - (field and 1 or 0) end
  reply[#reply + 1] = {leases[i], expires - now, expires, holds, fields[1] or ''}
end
return reply
