#!lua flags=allow-oom
-- Cancels, retries or deletes jobs.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. Then come the action, the allowed states
-- joined by spaces, a note for the history of retried jobs, and the job keys.
-- Returns how many of the keys it handled, how many jobs it changed, and 1 if some dependants still need updating. A
-- call with no keys updates more of those dependants.
-- A job changes only if it is in an allowed state, and a resent call is applied once.
--#include lib/keys
--#include lib/once
--#include lib/jobs/records
--#include lib/jobs/states
--#include lib/jobs/propagate

local action, states, note, jobs, seen = ARGV[3], ARGV[4], ARGV[5], {}, {}
local keys = {unpack(ARGV, 6)}
local loaded, handled = load_some(keys, $MAX_BATCH_BYTES, action == 'delete' and blob_bytes)
for _, job in ipairs(loaded) do
  if not seen[job.key] and read_state(job) and string.find(states, job.state, 1, true) then
    -- Deleting a completed job would cancel the dependants that are not updated yet, so the caller must send it again.
    if action == 'delete' and job.state == 'completed' and job.details.awaited
      and call('HEXISTS', CHANGED_PARENTS, job.key) == 1 then
      handled = 0
      while keys[handled + 1] ~= job.key do handled = handled + 1 end
      break
    end
    jobs[#jobs + 1] = job
  end
  seen[job.key] = true
end

local changed = #jobs
for _, job in ipairs(jobs) do
  revoke(job)
  if action == 'delete' and job.details.unique_for and call('HGET', KEPT_NAMES, job.details.unique) == job.key then
    forget_names({job.details.unique})
  elseif action == 'cancel' then
    local caller = job.details.caller and find(int(job.details.caller), 'cancelled')
    if caller and caller.state == 'cancelled' then job.details.cause = job.details.caller end
    transition(job, 'cancelled')
  elseif action == 'retry' and select(2, unmet_of(job)) then
    changed = changed - 1
  elseif action == 'retry' then
    local details = job.details
    call('ZREM', TIMERS, job.key)
    details.history, details.due, details.expires, details.progress = (details.history or '') .. note, nil, nil, nil
    resolve_state(job)
  end
end
if action == 'delete' then
  delete_jobs(jobs)
  -- Redis 8 counts garbage towards maxmemory.
  if collectgarbage('count') > 2048 then collectgarbage() end
end
local more = propagate_changes()
flush_changes()
return remember_reply({handled, changed, more and 1 or 0})
