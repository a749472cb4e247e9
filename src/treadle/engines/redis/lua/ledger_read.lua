#!lua flags=no-writes
-- ARGV: ledger, a cursor of HSCAN, about how many rows. Reply: the time, the next cursor, and row, numbers, row, numbers...
--#include keys

return {now, unpack(call('HSCAN', PREFIX .. 'ledger:' .. ARGV[1], ARGV[2], 'COUNT', ARGV[3]))}
