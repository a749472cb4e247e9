#!lua flags=allow-oom
-- Cancels, retries or deletes those of the jobs that are in one of the given states.
-- ARGV: sender, number, action, states (joined by spaces), note for the history, keys...
-- Reply: how many, and whether dependants are still to be told. A call with no keys tells some more.
--#include keys
--#include once
--#include index
--#include jobs
--#include lifecycle

local action, states, note, jobs, seen = ARGV[3], ARGV[4], ARGV[5], {}, {}
for _, job in ipairs(load({unpack(ARGV, 6)})) do
  if not seen[job.key] and probe(job) and string.find(states, job.state, 1, true) then jobs[#jobs + 1] = job end
  seen[job.key] = true
end

for _, job in ipairs(jobs) do
  revoke(job)
  if action == 'cancel' then
    transition(job, 'cancelled')
  elseif action == 'retry' then
    local details = job.details
    call('ZREM', TIMERS, job.key)
    details.history, details.due, details.expires, details.progress = (details.history or '') .. note, nil, nil, nil
    place(job)
  end
end
if action == 'delete' then
  forget(jobs)
  if collectgarbage('count') > 2048 then collectgarbage() end -- Redis 8 counts garbage toward maxmemory
end
local more = follow_up()
wrap_up()
return remembered({#jobs, more and 1 or 0})
