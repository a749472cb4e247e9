#!lua flags=allow-oom
-- Takes a namespace to format 2, which adds tags, output, children and kept unique names.
-- KEYS and ARGV are as in lib/migration.lua.
-- Returns nil. No stored key changes. The new number only locks out releases that would not keep the new keys right.
--#include lib/migration

return migrate(function() end)
