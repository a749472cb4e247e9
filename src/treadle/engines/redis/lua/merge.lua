-- Reads several indexes as one, in order of score and then key.
-- A source is a range of ranks in one index: {index =, rank =, stop =}. Its `rank` moves on as it is read.
-- One that changes as it is read has a `peek` instead, which sets its score and order.

local function precedes(a, b)
  return a.score < b.score or (a.score == b.score and a.order < b.order)
end

local function sift_down(heap)
  local at, size = 1, #heap
  while true do
    local child = 2 * at
    if child < size and precedes(heap[child + 1], heap[child]) then child = child + 1 end
    if child > size or not precedes(heap[child], heap[at]) then return end
    heap[at], heap[child], at = heap[child], heap[at], child
  end
end

-- Calls `visit(source, step)` on the source whose next `stride` jobs end first, until that returns false.
local function in_order(sources, reversed, stride, page, visit)
  local sign, heap = reversed and -1 or 1, {}
  local function look(source)
    if source.closed then return false end
    if source.peek then return source.peek(source) end
    source.step = math.min(stride, source.stop - source.rank)
    if source.step <= 0 then return false end
    local rank = source.rank + source.step - 1
    if not source.page or rank < source.page_start or rank >= source.page_start + #source.page / 2 then
      source.page_start = rank
      source.page = call(reversed and 'ZREVRANGE' or 'ZRANGE', source.index, int(rank), int(rank + page - 1), 'WITHSCORES')
    end
    local at = 2 * (rank - source.page_start)
    source.key = source.page[at + 1]
    source.order, source.score = sign * source.key, sign * source.page[at + 2]
    return true
  end
  for _, source in ipairs(sources) do
    if look(source) then heap[#heap + 1] = source end
  end
  table.sort(heap, precedes)
  while heap[1] do
    local source = heap[1]
    if not source.peek then source.rank = source.rank + source.step end
    if not visit(source, source.step) then return true end
    if not look(source) then
      heap[1] = heap[#heap]
      heap[#heap] = nil
    end
    sift_down(heap)
  end
  return false
end

local function page_size(sources, count)
  return math.ceil(1.25 * count / math.max(#sources, 1)) + 1
end
