#!lua flags=no-writes
-- Lists jobs. ARGV: query (msgpack), offset, limit. Reply: keys, and how many jobs match.
--#include keys
--#include merge

local query, offset, limit = cmsgpack.unpack(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local by_priority = query.sort == 'priority'
local reversed = query.descending ~= by_priority -- indexes run from the highest priority, and from the oldest
local sources, total = {}, 0

local function add_source(index, rank, count)
  if count > 0 then sources[#sources + 1] = {index = index, rank = rank, stop = rank + count} end
end

for _, line in ipairs(call('SMEMBERS', PREFIX .. 'lines')) do
  local queue, task = string.match(line, '^(.-)\t(.*)$')
  if (query.queue or queue) == queue and (query.task or task) == task then
    for _, state in ipairs(query.states) do
      local index, aged = PREFIX .. state .. ':' .. line, PREFIX .. 'aged:' .. state .. ':' .. line
      local size = call('ZCARD', index)
      local ranked = size > 0 and not by_priority and call('ZCARD', aged) or 0
      local before = ranked > 0 and call('ZCOUNT', index, reversed and '(0' or '-inf', reversed and '+inf' or '(0')
      add_source(index, before or 0, size - ranked)
      add_source(aged, 0, ranked)
      total = total + size
    end
  end
end

-- Passes over the offset in logarithmic time. A stride is safe while it cannot reach past the target.
if offset >= total or limit == 0 then return {{}, total} end
while offset > 0 do
  local stride = math.max(1, math.floor(offset / (2 * #sources)))
  in_order(sources, reversed, stride, 1, function(_, step)
    offset = offset - step
    return offset > #sources * (stride - 1)
  end)
end

local keys = {}
in_order(sources, reversed, 1, page_size(sources, limit), function(source)
  keys[#keys + 1] = source.key
  return #keys < limit
end)
return {keys, total}
