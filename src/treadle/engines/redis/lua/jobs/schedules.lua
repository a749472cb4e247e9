#!lua flags=no-writes
-- ARGV: a name or '', 1 for only those that are due, offset, limit.
-- Reply: the time, and [name, text, due, last job] for each schedule.
--#include lib/keys

local rows, TICKS = {}, PREFIX .. 'ticks'
local latest = ARGV[2] == '1' and int(now) or '+inf'
for _, name in ipairs(ARGV[1] ~= '' and {ARGV[1]} or call('ZRANGE', TICKS, '-inf', latest, 'BYSCORE', 'LIMIT', ARGV[3], ARGV[4])) do
  local stored = call('HGET', PREFIX .. 'schedules', name)
  if stored then
    local text, last_job = cmsgpack.unpack(stored)
    rows[#rows + 1] = {name, text, tonumber(call('ZSCORE', TICKS, name)), last_job or false}
  end
end
return {now, rows}
