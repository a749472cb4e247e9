-- Keeping journals within their bounds. In SIZES, the field '' is the sum of the others.

local EXPIRIES, SIZES = PREFIX .. 'journals', PREFIX .. 'journal_sizes'

local function remove_journal(name)
  if call('ZREM', EXPIRIES, name) == 0 then return end
  local left = call('HINCRBY', SIZES, '', int(0 - (call('HGET', SIZES, name) or 0)))
  call('HDEL', SIZES, name)
  call('UNLINK', PREFIX .. 'journal:' .. name)
  if left == 0 then call('HDEL', SIZES, '') end
end

local function tidy_journals(budget)
  for _ = 1, 500 do
    local first = call('ZRANGE', EXPIRIES, 0, 0, 'WITHSCORES')
    if not first[1] or (tonumber(first[2]) >= now and tonumber(call('HGET', SIZES, '') or 0) <= budget) then return end
    remove_journal(first[1])
  end
end
