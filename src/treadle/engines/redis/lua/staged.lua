#!lua flags=no-writes
-- KEYS: the staged batches. ARGV: a source. Reply: its batch's number and the batch, or nil.

local STAGED, SOURCE = KEYS[1], ARGV[1]
--#include staging

return staged()
