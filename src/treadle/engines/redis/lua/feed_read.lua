#!lua flags=no-writes
-- ARGV: a position. Reply: where the next notices start and end, and those notices joined by commas.
--#include keys

local start, stop, pieces = nil, tonumber(ARGV[1]), {}
repeat
  local found = call('ZRANGE', PREFIX .. 'feed', '(' .. int(stop), '+inf', 'BYSCORE', 'LIMIT', 0, 8)
  for _, member in ipairs(found) do
    local space = string.find(member, ' ', 1, true)
    stop, pieces[#pieces + 1] = tonumber(string.sub(member, 1, space - 1)), string.sub(member, space + 1)
    start = start or stop - #pieces[1]
  end
until not found[1] or stop - start > 262144
return {start or stop, stop, table.concat(pieces, ',')}
