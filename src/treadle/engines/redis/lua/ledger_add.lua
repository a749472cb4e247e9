#!lua
-- Adds to rows of counters, and removes rows that are past their time.
-- ARGV: sender, number, additions (msgpack: [ledger, row, numbers, keep]).
--#include keys
--#include once

local EXPIRIES = PREFIX .. 'ledgers'

for _, name in ipairs(call('ZRANGE', EXPIRIES, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', 0, 500)) do
  local ledger, row = string.match(name, '^(.-)\n(.*)$')
  call('HDEL', PREFIX .. 'ledger:' .. ledger, row)
  call('ZREM', EXPIRIES, name)
end

for _, addition in ipairs(cmsgpack.unpack(ARGV[3])) do
  local ledger, row, numbers, keep = unpack(addition)
  local stored = call('HGET', PREFIX .. 'ledger:' .. ledger, row)
  for i, number in ipairs(stored and cmsgpack.unpack(stored) or {}) do numbers[i] = numbers[i] + number end
  call('HSET', PREFIX .. 'ledger:' .. ledger, row, pack(numbers))
  call('ZADD', EXPIRIES, int(now + keep), ledger .. '\n' .. row)
end
return remembered(1)
