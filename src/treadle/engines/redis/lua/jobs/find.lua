#!lua flags=no-writes
-- Finds a job by its custom id.
-- KEYS is as in lib/keys.lua. ARGV holds the custom id, and a job key to try if no job has that id.
-- Returns the job's key, or nil. It writes nothing.
--#include lib/keys

return call('HGET', PREFIX .. 'aliases', ARGV[1]) or (call('HEXISTS', BODIES, ARGV[2]) == 1 and ARGV[2])
