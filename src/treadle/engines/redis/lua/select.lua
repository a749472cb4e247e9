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

skip(sources, reversed, math.min(offset, total))
return {(take(sources, reversed, limit)), total}
