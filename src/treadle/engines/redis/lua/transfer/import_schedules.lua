#!lua
-- Stores schedules that come from another store.
-- KEYS is as in lib/keys.lua. ARGV[1] is a list of `StoredSchedule` in msgpack.
-- Returns nothing. It is safe to repeat.
--#include lib/jobs/conditions

for _, row in ipairs(cmsgpack.unpack(ARGV[1])) do
  apply_condition({name = row[1], text = row[2], due = row[3]}, nil, nil, row[4])
end
