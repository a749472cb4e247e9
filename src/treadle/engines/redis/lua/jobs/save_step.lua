#!lua flags=allow-oom
-- Saves a step of a running job. A full server accepts it, since the job could not finish otherwise.
-- ARGV: sender, number, msgpack step, its stored value.
--#include lib/keys
--#include lib/once
--#include lib/jobs/records
--#include lib/jobs/conditions

local step = cmsgpack.unpack(ARGV[3])
local refusal = check_condition(step)
if refusal then return refusal end
save_step(step, ARGV[4])
return remember_reply(1)
