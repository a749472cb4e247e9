#!lua flags=no-writes
-- ARGV: journal. Reply: the time, and its leaves.
--#include keys

local expires = tonumber(call('ZSCORE', PREFIX .. 'journals', ARGV[1]) or 0)
return {now, expires >= now and call('LRANGE', PREFIX .. 'journal:' .. ARGV[1], 0, -1) or {}}
