#!lua flags=no-writes
-- ARGV: name, count, 1 for the highest first, most bytes, offset.
-- Reply: items and their priorities, as a list or joined by NUL.
--#include queue
--#include queue_piece

local words, _, joined = read_piece(tonumber(ARGV[5]), tonumber(ARGV[2]), ARGV[3] == '1', tonumber(ARGV[4]), true)
return joined or words
