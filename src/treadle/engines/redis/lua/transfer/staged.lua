#!lua flags=no-writes
-- Reads the staged batch of a priority queue or a pipe.
-- KEYS[1] is the hash of staged batches, and ARGV[1] is the source's field in it.
-- Returns the batch's number and the batch, or nil. It writes nothing.
--#include lib/structures/staging

return staged(KEYS[1], ARGV[1])
