-- What the scripts of a pipe share.

-- A script cannot be rolled back, so a key of the wrong type must raise before anything is written.
local function check_sets(first)
  for i = first, #KEYS do redis.call('SCARD', KEYS[i]) end
end

-- Runs SADD or SREM in pieces, since unpack takes only a few thousand values.
local function with_members(command, key, members, first, last)
  local changed = 0
  for start = first, last, 1000 do
    changed = changed + redis.call(command, key, unpack(members, start, math.min(start + 999, last)))
  end
  return changed
end
