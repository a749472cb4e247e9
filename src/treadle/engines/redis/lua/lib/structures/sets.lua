-- Defines the functions that read and write a pipe's sets in pieces of limited size: `check_sets`, `with_members`,
-- `collect_members`, `scan` and `all_members`.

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

-- Adds what `fetch(count)` returns to `members`, until `fetch` reports the end or `budget` runs out of members or
-- bytes. It lowers `budget`, and returns whether it reached the end. Redis cannot give a member's size without copying
-- it. But a set is in hash order, so the members seen so far are a fair sample, and each fetch asks for at most as many
-- again.
local function collect_members(members, budget, fetch)
  local seen, bytes, count = 0, 0, 1
  while true do
    local found, ended = fetch(count)
    local held, size = #members, 0
    for i = 1, #found do members[held + i], size = found[i], size + #found[i] end
    seen, bytes, budget.members, budget.bytes =
      seen + #found, bytes + size, budget.members - #found, budget.bytes - size
    if ended or budget.members <= 0 or budget.bytes <= 0 then return ended end
    count = math.min(seen + 1, budget.members, math.ceil(budget.bytes * (seen + 1) / (bytes + 1)))
  end
end

-- Collects what `command`, which is SSCAN or HSCAN, gives from a cursor on. Returns the next cursor, or '0' at the end.
local function scan(command, key, cursor, members, budget)
  collect_members(members, budget, function(count)
    local page = redis.call(command, key, cursor, 'COUNT', string.format('%d', count))
    cursor = page[1]
    return page[2], cursor == '0'
  end)
  return cursor
end

-- Returns all the members of KEYS[first] to KEYS[last], or false if they exceed `most` or `most_bytes`.
local function all_members(first, last, most, most_bytes)
  local members, count, budget = {}, 0, {members = most + 1, bytes = most_bytes + 1}
  for i = first, last do count = count + redis.call('SCARD', KEYS[i]) end
  if count >= budget.members then return false end
  for i = first, last do
    if scan('SSCAN', KEYS[i], '0', members, budget) ~= '0' or budget.bytes <= 0 then return false end
  end
  return members
end
