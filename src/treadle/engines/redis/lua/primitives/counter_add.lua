#!lua
-- Adds to rows of counters, and deletes some rows that have expired.
-- Takes: the sender, its number for this write, and the increments (msgpack: [[table, row, numbers, keep], ...]).
-- Gives: 1.
-- Guarantees: a write that is sent again is applied once.
--#include lib/keys
--#include lib/once

local EXPIRIES = PREFIX .. 'ledgers'

for _, expired in ipairs(call('ZRANGE', EXPIRIES, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', 0, 500)) do
  local name, row = string.match(expired, '^(.-)\n(.*)$')
  call('HDEL', PREFIX .. 'ledger:' .. name, row)
  call('ZREM', EXPIRIES, expired)
end

for _, increment in ipairs(cmsgpack.unpack(ARGV[3])) do
  local name, row, numbers, keep = unpack(increment)
  local stored = call('HGET', PREFIX .. 'ledger:' .. name, row)
  for i, number in ipairs(stored and cmsgpack.unpack(stored) or {}) do numbers[i] = numbers[i] + number end
  call('HSET', PREFIX .. 'ledger:' .. name, row, pack(numbers))
  call('ZADD', EXPIRIES, int(now + keep), name .. '\n' .. row)
end
return remember_reply(1)
