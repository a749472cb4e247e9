#!lua flags=no-writes
-- Counts jobs by line and state.
-- KEYS is as in lib/keys.lua. ARGV holds the states to count.
-- Returns [line, state, count] for each index that has jobs, and the names of the paused queues. It writes nothing.
--#include lib/keys

local tallies = {}
for _, line in ipairs(call('SMEMBERS', PREFIX .. 'lines')) do
  for _, state in ipairs(ARGV) do
    local jobs = call('ZCARD', PREFIX .. state .. ':' .. line)
    if jobs > 0 then tallies[#tallies + 1] = {line, state, jobs} end
  end
end
return {tallies, call('SMEMBERS', PREFIX .. 'paused')}
