#!lua flags=no-writes
-- ARGV: ledger. Reply: the time, and row, numbers, row, numbers...
--#include keys

return {now, call('HGETALL', PREFIX .. 'ledger:' .. ARGV[1])}
