#!lua flags=no-writes
-- KEYS: the staged batches. ARGV: a source. Reply: its batch's number and the batch, or nil.
--#include lib/structures/staging

return staged(KEYS[1], ARGV[1])
