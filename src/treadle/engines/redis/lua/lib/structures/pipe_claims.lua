-- Defines names for the arguments that all scripts on a pipe's claims share, and `is_claimed`.
-- KEYS starts with the hashes of the pipe's claims, of their members and of staged batches. ARGV[1] is the pipe.
-- A claim is stored as its batch's number and its job's key. The key is `NO_JOB` while the batch is staged.

local NO_JOB = '0'
local CLAIMS, CLAIMED, STAGED, SOURCE = KEYS[1], KEYS[2], KEYS[3], 'pipe ' .. ARGV[1]

-- Returns whether the id has a claim from the batch with this number.
local function is_claimed(id, number)
  local claim = redis.call('HGET', CLAIMS, id)
  return claim and string.match(claim, '%d+') == number
end
