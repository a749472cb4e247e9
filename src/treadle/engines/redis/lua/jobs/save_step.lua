#!lua flags=allow-oom
-- Saves one step of a running job.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. A `SaveStep` in msgpack and the step's
-- stored value follow.
-- Returns 1, or a CONDITION error if the session no longer holds the job.
-- A resent call is applied once. A full server accepts the call, since the job could not finish otherwise.
--#include lib/keys
--#include lib/once
--#include lib/jobs/records
--#include lib/jobs/conditions

local step = cmsgpack.unpack(ARGV[3])
local refusal = check_condition(step, ARGV[4])
if refusal then return refusal end
save_step(step, ARGV[4])
return remember_reply(1)
