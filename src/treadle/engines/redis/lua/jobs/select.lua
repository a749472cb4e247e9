#!lua flags=no-writes
-- Lists one page of the jobs that match a query.
-- KEYS is as in lib/keys.lua. ARGV holds a `Query` in msgpack, an offset and a limit. It may end with the score and key
-- of a job to start after.
-- Returns the page's keys, how many jobs match, and the score of the page's last job. It writes nothing.
--#include lib/keys
--#include lib/jobs/merge

local query, offset, limit = cmsgpack.unpack(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local by_priority = query.sort == 'priority'
-- An index starts with the highest priority, and with the oldest job within a priority.
local reversed = query.descending ~= by_priority
local sources, total = {}, 0

local sign = reversed and -1 or 1
local start = ARGV[4] and {score = sign * ARGV[4], order = sign * ARGV[5]}

local function add_source(index, rank, count)
  local stop, high = rank + count, rank + count
  while start and rank < high do
    local middle = math.floor((rank + high) / 2)
    local job = call(reversed and 'ZREVRANGE' or 'ZRANGE', index, int(middle), int(middle), 'WITHSCORES')
    if precedes(start, {score = sign * job[2], order = sign * job[1]}) then high = middle else rank = middle + 1 end
  end
  if rank < stop then sources[#sources + 1] = {index = index, rank = rank, stop = stop} end
end

for _, line in ipairs(query.tag and call('HKEYS', PREFIX .. 'tag:' .. query.tag) or call('SMEMBERS', PREFIX .. 'lines')) do
  local queue, task = string.match(line, '^(.-)\t(.*)$')
  if queue and (query.queue or queue) == queue and (query.task or task) == task then
    if query.tag then line = line .. '\t' .. query.tag end
    for _, state in ipairs(query.states) do
      local index, by_age = PREFIX .. state .. ':' .. line, PREFIX .. 'aged:' .. state .. ':' .. line
      local size = call('ZCARD', index)
      local prioritized = size > 0 and not by_priority and call('ZCARD', by_age) or 0
      local before = prioritized > 0 and call('ZCOUNT', index, reversed and '(0' or '-inf', reversed and '+inf' or '(0')
      add_source(index, before or 0, size - prioritized)
      add_source(by_age, 0, prioritized)
      total = total + size
    end
  end
end

-- This skips the offset in logarithmic time. Each stride is short enough that no source can pass the first job wanted.
if offset >= total or limit == 0 then return {{}, total, 0} end
while offset > 0 do
  local stride = math.max(1, math.floor(offset / (2 * #sources)))
  merge_sources(sources, reversed, stride, 1, function(_, step)
    offset = offset - step
    return offset > #sources * (stride - 1)
  end)
end

local keys, score = {}, 0
merge_sources(sources, reversed, 1, page_size(sources, limit), function(source)
  keys[#keys + 1], score = source.key, source.score
  return #keys < limit
end)
return {keys, total, int(sign * score)}
