#!lua flags=no-writes
-- Reads one page of a table of counters.
-- KEYS is as in lib/keys.lua. ARGV holds the table, a cursor of HSCAN, and roughly how many rows to read.
-- Returns the time, the next cursor, and a flat list of each row's name and its numbers in msgpack.
-- A scan from cursor 0 back to cursor 0 gives every row that exists throughout.
--#include lib/keys

return {now, unpack(call('HSCAN', PREFIX .. 'ledger:' .. ARGV[1], ARGV[2], 'COUNT', ARGV[3]))}
