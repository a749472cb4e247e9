#!lua flags=allow-oom
-- Changes one entry of a map.
-- KEYS is as in lib/keys.lua. ARGV holds the map's prefix, the entry's key and an action. The action is 'put' with a
-- value and a lifetime or '', 'set_fields' with names and numbers, or 'delete'.
-- Returns nothing. Fields never outlive their entry. It works on a full server, whose workers would otherwise look
-- dead.
--#include lib/keys

local prefix, key, action = unpack(ARGV, 1, 3)
local EXPIRIES = PREFIX .. 'roster' .. prefix
local ENTRY, FIELDS = PREFIX .. 'posting:' .. prefix, PREFIX .. 'orders:' .. prefix

local function delete(entry_key)
  call('DEL', ENTRY .. entry_key, FIELDS .. entry_key)
  call('ZREM', EXPIRIES, entry_key)
end

if action == 'put' then
  call('HSET', ENTRY .. key, 'posted', int(now), 'text', ARGV[4])
  call('ZADD', EXPIRIES, ARGV[5] == '' and '+inf' or int(now + ARGV[5]), key)
  for _, expired in ipairs(call('ZRANGE', EXPIRIES, '-inf', '(' .. int(now), 'BYSCORE', 'LIMIT', 0, 100)) do
    delete(expired)
  end
elseif action == 'delete' then
  delete(key)
elseif ARGV[4] and call('EXISTS', ENTRY .. key) == 1 then
  call('HSET', FIELDS .. key, unpack(ARGV, 4))
end
