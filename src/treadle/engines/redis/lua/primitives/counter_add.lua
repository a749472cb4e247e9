#!lua
-- Adds to rows of counters, and deletes some rows that have expired.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. ARGV[3] holds [table, row, numbers,
-- lifetime] for each increment, in msgpack.
-- Returns 1. A resent call is applied once.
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
