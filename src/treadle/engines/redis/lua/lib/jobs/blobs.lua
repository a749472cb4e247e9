-- Defines `blob_key` and `check_blobs`. A client writes its blobs just before the script that gives them to their jobs.
--#include lib/keys

local function blob_key(name)
  return PREFIX .. 'blob:' .. name
end

-- Returns a false value if all of these keys exist. Otherwise it returns the reply that the script must give. A full
-- server may have refused a blob, and yet have room for the script.
local function check_blobs(keys)
  return keys[1] and call('EXISTS', unpack(keys)) < #keys and redis.error_reply('OOM evicted')
end
