-- Defines `migrate` and `PREFIX` for the script `migrations/N`, which takes a namespace from format N - 1 to format N.
-- KEYS is as in lib/keys.lua, and ARGV[1] is N.
--
-- The script ends with `return migrate(step)`. `step` takes a cursor, which is '' at first, and does a bounded piece of
-- the work. It returns the next cursor, or nil when it has finished. The cursor is stored, so any process can carry on.
-- A script cannot be rolled back, so a step must do everything that can fail before its first write.

local META = KEYS[1]
local PREFIX = string.sub(META, 1, -#'meta' - 1)

-- Version 0.1.0 reads the format only when it connects. But each of its scripts starts by adding the field `offset` to
-- the time, so text in that field fails the script before it writes. That error cannot give the reason. Its workers
-- print a message on the channel `finished` that is not a job's key, so the reason is sent there.
local function lock_out_first_release()
  local reason = 'A newer Treadle has migrated this namespace. Upgrade Treadle.'
  redis.call('HSET', META, 'clock_offset', redis.call('HGET', META, 'offset') or 0, 'offset', reason)
  redis.pcall('PUBLISH', PREFIX .. 'finished', reason)
end

-- Does the next piece of the migration, unless it is not this migration's turn. Returns 1 if there is more to do.
local function migrate(step)
  local number = tonumber(ARGV[1])
  local found, cursor = unpack(redis.call('HMGET', META, 'format', 'migrating'))
  found = tonumber(found or 1)
  if found ~= (cursor and number or number - 1) then return nil end
  if found == 1 then lock_out_first_release() end
  redis.call('HSET', META, 'format', ARGV[1], 'migrating', cursor or '')
  cursor = step(cursor or '')
  if cursor then redis.call('HSET', META, 'migrating', cursor) else redis.call('HDEL', META, 'migrating') end
  return cursor and 1
end
