#!lua
-- Saves a step that comes from outside its job, such as a signal, and wakes the job if it awaits that step. It may hand
-- that job straight to a worker.
-- KEYS, ARGV and the reply are as in save_step.lua. A full server refuses the call before it starts.
--#include lib/keys
--#include lib/once
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/conditions
--#include lib/jobs/hand_over

local step = cmsgpack.unpack(ARGV[3])
local refusal = check_condition(step, ARGV[4])
if refusal then return refusal end
local job = save_step(step, ARGV[4])
local details, is_awaited = job.details, false
for _, name in ipairs(details.awaits or {}) do is_awaited = is_awaited or name == step.name end
if not is_awaited or read_state(job, 'scheduled').state ~= 'scheduled' then return remember_reply(1) end

details.due = now
local packed = pack(details)
-- Only a transition and a claim keep track of a lane, a unique name, an expiry or a revival. A handover has no room for
-- a blob.
local needs_a_claim = details.lane or details.unique or details.expires or details.revived or details.body_blob
if not needs_a_claim and #packed <= $MAX_HANDED_HISTORY and hand_over(job.line, job.key, job.body, packed) then
  call('ZREM', TIMERS, job.key)
  move_jobs(job.line, {job.key}, 'scheduled', 'processing')
  save(job)
else
--#include lib/jobs/states
--#include lib/jobs/propagate
  resolve_state(job)
  if propagate_changes() then publish('work', '') end
  flush_changes()
end
return remember_reply(1)
