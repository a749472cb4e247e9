#!lua
-- Stores kept unique names that come from another store.
-- KEYS is as in lib/keys.lua. ARGV[1] is a list of `KeptName` in msgpack.
-- Returns nothing. It is safe to repeat.
--#include lib/keys
--#include lib/jobs/states

for _, kept in ipairs(cmsgpack.unpack(ARGV[1])) do keep_name(kept[1], int(kept[2]), kept[3]) end
