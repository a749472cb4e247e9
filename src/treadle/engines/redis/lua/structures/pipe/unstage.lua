#!lua flags=allow-oom
-- Records which job each claim of the staged batch became, and deletes the batch.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. The batch's number and its first
-- job's key follow.
-- Returns nothing. A batch with another number stays, so it is safe to repeat.
--#include lib/structures/pipe_claims
--#include lib/structures/staging

local batch, number = staged(STAGED, SOURCE), ARGV[2]
if not batch or batch[1] ~= tonumber(number) then return end
for i, id in ipairs(batch[2]) do
  if is_claimed(id, number) then redis.call('HSET', CLAIMS, id, string.format('%s %d', number, ARGV[3] + i - 1)) end
end
redis.call('HDEL', STAGED, SOURCE)
