-- What the scripts on a pipe's claims share. KEYS start with the three below, and ARGV with the pipe.
-- A claim is its batch's number and its job's key, which is 0 while the batch is staged.

local CLAIMS, CLAIMED, STAGED, SOURCE = KEYS[1], KEYS[2], KEYS[3], 'pipe ' .. ARGV[1]

local function is_claimed(id, number)
  local claim = redis.call('HGET', CLAIMS, id)
  return claim and string.match(claim, '%d+') == number
end
