#!lua flags=no-writes
-- Finds many jobs by their custom ids.
-- KEYS is as in lib/keys.lua. ARGV holds the custom ids.
-- Returns each job's key, or nil. It writes nothing.
--#include lib/keys

return ARGV[1] and call('HMGET', PREFIX .. 'aliases', unpack(ARGV)) or {}
