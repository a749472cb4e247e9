-- Defines `announce`, which sends a completed job's result to the clients that watch it, and so saves them a read.
--#include lib/keys

-- Returns false if the result is too large to be sent in this way.
local function announce(channel, key, result, blob)
  if blob or #result > $MAX_ANNOUNCED_BYTES then return false end
  publish(channel, key .. ' ' .. result)
  return true
end
