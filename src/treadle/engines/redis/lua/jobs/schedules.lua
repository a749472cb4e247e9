#!lua flags=no-writes
-- Reads one schedule, or a page of schedules in the order that they are due.
-- KEYS is as in lib/keys.lua. ARGV holds a name or '' for a page, 1 to list only those that are due, an offset and a
-- limit.
-- Returns the time, and [name, text, due time, last job] for each schedule. It writes nothing.
--#include lib/keys

local rows, TICKS = {}, PREFIX .. 'ticks'
local latest = ARGV[2] == '1' and int(now) or '+inf'
for _, name in ipairs(ARGV[1] ~= '' and {ARGV[1]}
  or call('ZRANGE', TICKS, '-inf', latest, 'BYSCORE', 'LIMIT', ARGV[3], ARGV[4])) do
  local stored = call('HGET', PREFIX .. 'schedules', name)
  if stored then
    local text, last_job = cmsgpack.unpack(stored)
    rows[#rows + 1] = {name, text, tonumber(call('ZSCORE', TICKS, name)), last_job or false}
  end
end
return {now, rows}
