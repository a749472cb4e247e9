#!lua
-- ARGV: notices.
--#include keys

if heard then tell(ARGV[1]) end
