#!lua flags=no-writes
-- ARGV: the states. Reply: [line, state, jobs] for each index that has any, and the paused queues.
--#include lib/keys

local tallies = {}
for _, line in ipairs(call('SMEMBERS', PREFIX .. 'lines')) do
  for _, state in ipairs(ARGV) do
    local jobs = call('ZCARD', PREFIX .. state .. ':' .. line)
    if jobs > 0 then tallies[#tallies + 1] = {line, state, jobs} end
  end
end
return {tallies, call('SMEMBERS', PREFIX .. 'paused')}
