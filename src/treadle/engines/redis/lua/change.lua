#!lua flags=allow-oom
-- Cancels, retries or deletes those of the jobs that are in one of the given states.
-- ARGV: sender, number, action, states (joined by spaces), note for the history, keys...  Reply: how many.
--#include keys
--#include once
--#include index
--#include jobs

local action, states, note, jobs = ARGV[3], ARGV[4], ARGV[5], {}
for _, job in ipairs(load({unpack(ARGV, 6)})) do
  if probe(job) and string.find(states, job.state, 1, true) then jobs[#jobs + 1] = job end
end

for _, job in ipairs(jobs) do
  detach(job)
  if action == 'cancel' then
    transition(job, 'cancelled')
  elseif action == 'retry' then
    local details = job.details
    details.history, details.retried = (details.history or '') .. note, now
    details.due, details.finished, details.progress = nil, nil, nil
    transition(job, 'pending')
  end
end
if action == 'delete' then forget(jobs) end
return remembered(#jobs)
