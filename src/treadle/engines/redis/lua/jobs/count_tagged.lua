#!lua flags=no-writes
-- Counts the jobs that have a tag.
-- KEYS is as in lib/keys.lua. ARGV holds the tag, and then the states to count.
-- Returns the number of jobs in each of those states. It writes nothing.
--#include lib/keys

local counts, lines = {}, call('HKEYS', PREFIX .. 'tag:' .. ARGV[1])
for i = 2, #ARGV do
  counts[i - 1] = 0
  for _, line in ipairs(lines) do
    counts[i - 1] = counts[i - 1] + call('ZCARD', PREFIX .. ARGV[i] .. ':' .. line .. '\t' .. ARGV[1])
  end
end
return counts
