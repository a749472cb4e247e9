#!lua flags=no-writes
-- Lists a page of the lanes that have pending jobs.
-- KEYS is as in lib/keys.lua. ARGV holds the member of `lanes` to start after.
-- Returns [line .. '\t' .. lane, number of jobs, key of the next job] for each. It writes nothing.
--#include lib/keys

local rows, after = {}, ARGV[1]
repeat
  local names = call('ZRANGE', PREFIX .. 'lanes', '(' .. after, '+', 'BYLEX', 'LIMIT', '0', int($MAX_BATCH_JOBS - #rows))
  for _, name in ipairs(names) do
    -- A lane whose last job is running may still be listed.
    local jobs = call('ZCARD', PREFIX .. 'lane:' .. name)
    if jobs > 0 then rows[#rows + 1] = {name, jobs, call('ZRANGE', PREFIX .. 'lane:' .. name, '0', '0')[1]} end
    after = name
  end
until #names == 0 or #rows == $MAX_BATCH_JOBS
return rows
