#!lua flags=no-writes
-- Finds a line's oldest pending job that has no lane.
-- KEYS is as in lib/keys.lua. ARGV holds the line.
-- Returns that job's key, or nil. It writes nothing.
--#include lib/keys

local plain = call('ZRANGE', PREFIX .. 'pending:' .. ARGV[1], '0', '0', 'BYSCORE', 'LIMIT', '0', '1')[1]
local prioritized = call('ZRANGE', PREFIX .. 'aged:pending:' .. ARGV[1], '0', '0')[1]
return (plain or prioritized) and math.min(plain or prioritized, prioritized or plain)
