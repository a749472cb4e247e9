#!lua flags=allow-oom
-- Records which job each claim of the staged batch became, and deletes the batch.
-- KEYS starts as in lib/structures/pipe_claims.lua, and ARGV starts with the pipe. Then come the batch's number, and
-- each id followed by its job's key.
-- Returns nothing. A batch with another number stays, so it is safe to repeat.
--#include lib/structures/pipe_claims
--#include lib/structures/staging

local number = ARGV[2]
if not unstage(STAGED, SOURCE, number) then return end
for i = 3, #ARGV, 2 do
  if is_claimed(ARGV[i], number) then redis.call('HSET', CLAIMS, ARGV[i], number .. ' ' .. ARGV[i + 1]) end
end
