#!lua flags=allow-oom
-- Deletes a priority queue's staged batch once its jobs are stored.
-- KEYS is as in lib/structures/queue.lua. ARGV starts with the queue's name. The batch's number follows.
-- Returns nothing. A batch with another number stays, so it is safe to repeat.
--#include lib/structures/queue
--#include lib/structures/staging

if unstage(STAGED, SOURCE, ARGV[2]) then unlist_if_empty() end
