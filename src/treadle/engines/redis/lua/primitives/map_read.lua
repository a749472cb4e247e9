#!lua flags=no-writes
-- Reads a whole map, or one of its entries.
-- KEYS is as in lib/keys.lua. ARGV holds the map's prefix, and optionally an entry's key.
-- Returns the time, and [key, value, when it was put, [field, number, ...]] for each entry that has not expired.
--#include lib/keys

local prefix, EXPIRIES, entries = ARGV[1], PREFIX .. 'roster' .. ARGV[1], {}
for _, key in ipairs(ARGV[2] and {ARGV[2]} or call('ZRANGE', EXPIRIES, 0, -1)) do
  local value, written = unpack(call('HMGET', PREFIX .. 'posting:' .. prefix .. key, 'text', 'posted'))
  if value and tonumber(call('ZSCORE', EXPIRIES, key) or 0) >= now then
    entries[#entries + 1] = {key, value, written, call('HGETALL', PREFIX .. 'orders:' .. prefix .. key)}
  end
end
return {now, entries}
