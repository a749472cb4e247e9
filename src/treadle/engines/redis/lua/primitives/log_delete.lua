#!lua flags=allow-oom
-- Deletes the named logs, and some that have expired or do not fit.
-- KEYS is as in lib/keys.lua. ARGV holds the logs' names, if any.
-- Returns nothing. It works on a full server, since it frees memory.
--#include lib/keys
--#include lib/logs

for _, name in ipairs(ARGV) do delete_log(name) end
evict_logs()
