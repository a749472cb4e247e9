#!lua flags=allow-oom
-- Removes journals: those named, and some that are past a bound. ARGV: most bytes in all, names...
--#include keys
--#include journals

for i = 2, #ARGV do remove_journal(ARGV[i]) end
tidy_journals(tonumber(ARGV[1]))
