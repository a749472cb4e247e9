#!lua flags=no-writes
-- Reads one page of chunks from several logs.
-- KEYS is as in lib/keys.lua. ARGV holds each log's name and the position to read after.
-- Returns the time, and [log, position, text] for each chunk.
-- A log's chunks are in order, and the page ends early only at the limit on chunks or on bytes.
--#include lib/keys

-- Gives the position and text of the first chunk after a position, or nothing. An event's chunk is stored with its
-- position. In any other log, a chunk's position is its number, counting from 1 and including the dropped chunks.
local function next_chunk(name, after)
  if name == 'events' then
    local found = call('ZRANGE', PREFIX .. 'feed', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
    if found then return string.match(found, '^(%d+) (.*)$') end
  elseif tonumber(call('ZSCORE', PREFIX .. 'journals', name) or 0) >= now then
    local dropped = call('HGET', PREFIX .. 'journal_dropped', name) or 0
    local index = math.max(after - dropped, 0)
    return int(dropped + index + 1), call('LINDEX', PREFIX .. 'journal:' .. name, int(index))
  end
end

local chunks, bytes = {}, 0
for i = 1, #ARGV, 2 do
  local position, text = next_chunk(ARGV[i], ARGV[i + 1])
  while text do
    chunks[#chunks + 1], bytes = {ARGV[i], position, text}, bytes + #text
    if #chunks >= $MAX_BATCH_JOBS or bytes >= $MAX_BATCH_BYTES then return {now, chunks} end
    position, text = next_chunk(ARGV[i], position)
  end
end
return {now, chunks}
