#!lua flags=allow-oom
-- Takes a namespace to format 2, which adds tags, output, children, kept unique names, paused lanes, the list of lanes
-- and groups of failures.
-- KEYS and ARGV are as in lib/migration.lua.
-- Returns 1 while there is more to do. It fills the list of lanes, and changes no key of format 1.
--#include lib/migration

local function has_lanes()
  for _, line in ipairs(redis.call('SMEMBERS', PREFIX .. 'lines')) do
    if redis.call('EXISTS', PREFIX .. 'laned:' .. line) == 1 then return true end
  end
end

return migrate(function(cursor)
  if cursor == '' and not has_lanes() then return nil end
  local found = redis.call('SCAN', cursor == '' and '0' or cursor, 'MATCH', PREFIX .. 'lane:*', 'COUNT', '1000')
  for _, key in ipairs(found[2]) do redis.call('ZADD', PREFIX .. 'lanes', '0', string.sub(key, #PREFIX + #'lane:' + 1)) end
  return found[1] ~= '0' and found[1] or nil
end)
