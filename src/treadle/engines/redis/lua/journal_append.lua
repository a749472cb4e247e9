#!lua
-- ARGV: sender, number, leaves (msgpack: [journal, lines, keep]), most bytes in one journal, and in all.
--#include keys
--#include once
--#include journals

local most, added = tonumber(ARGV[4]), 0
for _, leaf in ipairs(cmsgpack.unpack(ARGV[3])) do
  local name, lines, keep = unpack(leaf)
  local journal = PREFIX .. 'journal:' .. name
  call('RPUSH', journal, lines)
  call('ZADD', EXPIRIES, 'GT', int(now + keep), name)
  local size = call('HINCRBY', SIZES, name, int(#lines))
  added = added + #lines
  while size > most do
    local oldest = call('LPOP', journal)
    local freed = oldest and #oldest or size
    size, added = call('HINCRBY', SIZES, name, int(-freed)), added - freed
  end
end
call('HINCRBY', SIZES, '', int(added))
tidy_journals(tonumber(ARGV[5]))
return remembered(1)
