#!lua flags=no-writes
-- Reads a page of a priority queue.
-- KEYS is as in lib/structures/queue.lua. ARGV starts with the queue's name. Then come the count, 1 for the highest
-- first, the byte limit, the offset, and 1 to include priorities.
-- Returns the items, each followed by its priority if asked, as a list or joined by NUL. It writes nothing.
--#include lib/structures/queue
--#include lib/structures/queue_piece

local descending, scored = ARGV[3] == '1', ARGV[6] == '1'
local words, _, joined = read_piece(tonumber(ARGV[5]), tonumber(ARGV[2]), descending, tonumber(ARGV[4]), scored)
return joined or words
