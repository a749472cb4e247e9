#!lua
-- Appends chunks to logs, and then deletes some logs that have expired or do not fit.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. ARGV[3] holds [log, text, lifetime or
-- nil] for each chunk, in msgpack.
-- Returns 1. A resent call is applied once, and no log is left above its cap.
--#include lib/keys
--#include lib/once
--#include lib/events
--#include lib/logs

-- Counts `added` bytes towards a log's size, and drops its oldest chunks while it is above the cap.
local function apply_cap(name, added)
  local size = call('HINCRBY', SIZES, name, int(added))
  while size > $MAX_LOG_BYTES do
    local oldest = call('LPOP', PREFIX .. 'journal:' .. name)
    local freed = oldest and #oldest or size
    size, added = call('HINCRBY', SIZES, name, int(-freed)), added - freed
    call('HINCRBY', DROPPED, name, 1)
  end
  call('HINCRBY', SIZES, '', int(added))
end

for _, chunk in ipairs(cmsgpack.unpack(ARGV[3])) do
  local name, text, keep = unpack(chunk)
  if name ~= 'events' then
    call('RPUSH', PREFIX .. 'journal:' .. name, text)
    call('ZADD', EXPIRIES, 'GT', keep and int(now + keep) or '+inf', name)
    if keep then apply_cap(name, #text) end
  elseif has_listeners then
    append_events(text)
  end
end
evict_logs()
return remember_reply(1)
