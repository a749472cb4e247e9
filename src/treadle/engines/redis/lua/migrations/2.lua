#!lua flags=allow-oom
-- Takes a namespace to format 2, which adds tags, output, children, kept unique names, paused lanes, the list of lanes,
-- groups of failures and the list of lines with details.
-- KEYS and ARGV are as in lib/migration.lua.
-- Returns 1 while there is more to do. It fills the two lists, and changes no key of format 1.
--#include lib/migration

-- Notes that any existing job may have details, and returns whether any line has lanes.
local function go_through_lines()
  local last_key, has_lanes = redis.call('HGET', META, 'last') or '0', false
  for _, line in ipairs(redis.call('SMEMBERS', PREFIX .. 'lines')) do
    redis.call('ZADD', PREFIX .. 'detailed', last_key, line)
    has_lanes = has_lanes or redis.call('EXISTS', PREFIX .. 'laned:' .. line) == 1
  end
  return has_lanes
end

return migrate(function(cursor)
  if cursor == '' and not go_through_lines() then return nil end
  local found = redis.call('SCAN', cursor == '' and '0' or cursor, 'MATCH', PREFIX .. 'lane:*', 'COUNT', '1000')
  for _, key in ipairs(found[2]) do redis.call('ZADD', PREFIX .. 'lanes', '0', string.sub(key, #PREFIX + #'lane:' + 1)) end
  return found[1] ~= '0' and found[1] or nil
end)
