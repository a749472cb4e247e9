-- Defines `merge_sources`, which reads several indexes as one in order of score and then key, and its helpers
-- `precedes` and `page_size`.
-- A source is a table that names a range of ranks in one index, with the fields `index`, `rank` and `stop`. Reading it
-- raises `rank`, and lowers `stop` if the index ends sooner. A `flat` source has only scores of 0, and must be read to
-- its end with a stride of 1. A source that changes while it is read has a `peek` function instead, which sets its
-- `score` and `order`.
--#include lib/keys

local function precedes(a, b)
  return a.score < b.score or (a.score == b.score and a.order < b.order)
end

-- Replaces the heap's first entry with `source`, and restores the heap's order. The source usually belongs near the
-- bottom, so the search starts there.
local function replace_first(heap, source)
  local at, child, size = 1, 2, #heap
  while child <= size do
    local least, other = heap[child], heap[child + 1]
    if other then
      local score, other_score = least.score, other.score
      if other_score == score and other.order < least.order or other_score < score then
        least, child = other, child + 1
      end
    end
    heap[at], at, child = least, child, 2 * child
  end
  while at > 1 do
    local parent = (at - at % 2) / 2
    if not precedes(source, heap[parent]) then break end
    heap[at], at = heap[parent], parent
  end
  heap[at] = source
end

-- Repeatedly calls `visit(source, step)` with the source whose next `stride` jobs come first, where `step` is how many
-- jobs that is. Returns true if `visit` stopped it by returning false, or false if the sources ran out. A source's
-- first read is of `page` jobs, and with a stride of 1 each later read is twice as long.
local function merge_sources(sources, reversed, stride, page, visit)
  local sign, heap, first_page_end = reversed and -1 or 1, {}, int(page - 1)
  local function read_page(source, rank)
    local command, size = reversed and 'ZREVRANGE' or 'ZRANGE', stride == 1 and source.page and 2 * #source.page or page
    local first, last = rank == 0 and '0' or int(rank), rank == 0 and first_page_end or int(rank + size - 1)
    source.page = source.flat and call(command, source.index, first, last)
      or call(command, source.index, first, last, 'WITHSCORES')
    source.page_start, source.page_stop = rank, rank + #source.page / (source.flat and 1 or 2)
    if source.page_stop < rank + size then source.stop = math.min(source.stop, source.page_stop) end
  end
  local function advance(source)
    if source.closed then return false end
    if source.peek then return source.peek(source) end
    local key = source.flat and source.page and source.page[source.rank - source.page_start + 1]
    if key then
      source.key, source.order = key, sign * key
      return true
    end
    local step = source.stop - source.rank
    if step > stride then step = stride end
    local rank = source.rank + step - 1
    if step > 0 and rank >= source.page_stop then read_page(source, rank) end
    if step <= 0 or rank >= source.stop then return false end
    local at = rank - source.page_start
    if source.flat then
      source.key = source.page[at + 1]
    else
      source.key, source.score = source.page[2 * at + 1], sign * source.page[2 * at + 2]
    end
    source.step, source.order = step, sign * source.key
    return true
  end
  for _, source in ipairs(sources) do
    source.page, source.page_stop = false, 0
    if advance(source) then heap[#heap + 1] = source end
  end
  table.sort(heap, precedes)
  while heap[1] do
    local source = heap[1]
    if not source.peek then source.rank = source.rank + source.step end
    if not visit(source, source.step) then return true end
    if not advance(source) then source = table.remove(heap) end
    if heap[1] then replace_first(heap, source) end
  end
  return false
end

-- Returns how many jobs to read from each source at first, so that one read usually gives `count` in all.
local function page_size(sources, count)
  return math.ceil(1.25 * count / math.max(#sources, 1)) + 2
end
