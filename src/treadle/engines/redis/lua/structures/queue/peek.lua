#!lua flags=no-writes
-- ARGV: name, count, 1 for the highest first, most bytes, offset, 1 for priorities too.
-- Reply: the items, each followed by its priority if that was asked for, as a list or joined by NUL.
--#include lib/structures/queue
--#include lib/structures/queue_piece

local descending, scored = ARGV[3] == '1', ARGV[6] == '1'
local words, _, joined = read_piece(tonumber(ARGV[5]), tonumber(ARGV[2]), descending, tonumber(ARGV[4]), scored)
return joined or words
