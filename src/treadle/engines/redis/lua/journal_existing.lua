#!lua flags=no-writes
-- ARGV: journals. Reply: those that exist.
--#include keys

local found = {}
for i, size in ipairs(ARGV[1] and call('HMGET', PREFIX .. 'journal_sizes', unpack(ARGV)) or {}) do
  if size then found[#found + 1] = ARGV[i] end
end
return found
