#!lua flags=no-writes
-- Counts the failed jobs by group.
-- KEYS is as in lib/keys.lua. There is no ARGV.
-- Returns a `FailureTally` for each group, and the number of all failed jobs. It writes nothing.
--#include lib/keys

local tallies, failed = {}, 0
for i, group in ipairs(call('SMEMBERS', PREFIX .. 'failure_groups')) do
  local index = PREFIX .. 'failures:' .. group
  local first, last = call('ZRANGE', index, '0', '0', 'WITHSCORES'), call('ZRANGE', index, '-1', '-1', 'WITHSCORES')
  tallies[i] = {group, call('ZCARD', index), tonumber(first[2]), tonumber(last[2]), tonumber(last[1])}
end
for _, line in ipairs(call('SMEMBERS', PREFIX .. 'lines')) do failed = failed + call('ZCARD', PREFIX .. 'failed:' .. line) end
return {tallies, failed}
