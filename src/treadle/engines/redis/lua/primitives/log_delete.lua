#!lua flags=allow-oom
-- Deletes the named logs, and some that have expired or do not fit.
-- Takes: the logs' names, if any. Gives: nothing.
-- Guarantees: it works on a full server, since it frees memory.
--#include lib/keys
--#include lib/logs

for _, name in ipairs(ARGV) do delete_log(name) end
evict_logs()
