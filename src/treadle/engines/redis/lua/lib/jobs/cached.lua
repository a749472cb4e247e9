-- Defines `cached`, a Redis hash with a cache that lasts for one script, and its functions `preload`, `get`, `set` and
-- `flush`. Reads can be made in bulk, and all writes go out together at `flush`.
-- It also defines `in_pieces` and `hset_many`, which send commands that have many arguments.
--#include lib/keys
--#include lib/jobs/records

local function in_pieces(command, key, words)
  for first = 1, #words, 2000 do call(command, key, unpack(words, first, math.min(first + 1999, #words))) end
end

-- Sets many fields. Redis stores a small hash as a list that every access scans, so a long value is added for a moment
-- to make Redis convert it to a hash table.
local function hset_many(key, words)
  local many = #words > 32
  if many then call('HSET', key, '', PADDING) end
  in_pieces('HSET', key, words)
  if many then call('HDEL', key, '') end
end

local function cached(name)
  return {key = PREFIX .. name, values = {}, changed = {}}
end

local function preload(hash, fields)
  local values = hash.values
  local found = fields[1] and call('HMGET', hash.key, unpack(fields))
  for i = 1, #fields do
    if values[fields[i]] == nil then values[fields[i]] = found[i] end
  end
end

-- Returns a field's value, or false if there is no such field.
local function get(hash, field)
  if hash.values[field] == nil then hash.values[field] = call('HGET', hash.key, field) end
  return hash.values[field]
end

-- Sets a field in the cache. A value of false deletes the field.
local function set(hash, field, value)
  local changed = hash.changed
  hash.values[field], changed[#changed + 1] = value, field
end

local function flush(hash)
  local changed, values, kept, gone, count = hash.changed, hash.values, {}, {}, 0
  if not changed[1] then return end
  for i = 1, #changed do
    local field = changed[i]
    local value = values[field]
    if value then kept[count + 1], kept[count + 2], count = field, value, count + 2 else gone[i - count / 2] = field end
  end
  hset_many(hash.key, kept)
  in_pieces('HDEL', hash.key, gone)
  hash.changed = {}
end
