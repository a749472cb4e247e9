#!lua flags=no-writes
-- Reads one piece of a job's output.
-- KEYS is as in lib/keys.lua. ARGV holds the job's key, and the position to start after.
-- Returns the blocks as they are stored. It writes nothing.
--#include lib/keys

local OUTPUT, blocks, bytes = PREFIX .. 'output:' .. ARGV[1], {}, 0
local rank = call('ZCOUNT', OUTPUT, '-inf', ARGV[2])
while bytes < $MAX_BATCH_BYTES and #blocks < $MAX_BATCH_JOBS do
  local block = call('ZRANGE', OUTPUT, int(rank + #blocks), int(rank + #blocks))[1]
  if not block then break end
  blocks[#blocks + 1], bytes = block, bytes + #block
end
return blocks
