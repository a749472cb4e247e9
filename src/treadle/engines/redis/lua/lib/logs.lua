-- Defines `delete_log` and `evict_logs`, and the keys that record each log's expiry, size and dropped chunks.
--#include lib/keys

-- In SIZES, the field '' is the sum of the others. A permanent log has no field there, and expires at infinity.
local EXPIRIES, SIZES, DROPPED = PREFIX .. 'journals', PREFIX .. 'journal_sizes', PREFIX .. 'journal_dropped'

-- Deletes one log, if it exists.
local function delete_log(name)
  if call('ZREM', EXPIRIES, name) == 0 then return end
  local left = call('HINCRBY', SIZES, '', int(0 - (call('HGET', SIZES, name) or 0)))
  call('HDEL', SIZES, name)
  call('HDEL', DROPPED, name)
  call('UNLINK', PREFIX .. 'journal:' .. name)
  if left == 0 then call('HDEL', SIZES, '') end
end

-- Deletes up to 500 logs, in the order that they expire, until none has expired and the rest fit their shared bound.
local function evict_logs()
  for _ = 1, 500 do
    local first = call('ZRANGE', EXPIRIES, '-inf', '(+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    local fits = tonumber(call('HGET', SIZES, '') or 0) <= $MAX_ALL_LOGS_BYTES
    if not first[1] or (fits and tonumber(first[2]) >= now) then return end
    delete_log(first[1])
  end
end
