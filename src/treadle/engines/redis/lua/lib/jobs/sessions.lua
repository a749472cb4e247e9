-- Defines `held_by`, `end_claims` and `requeue`, which list a session's jobs and take them away from it.
--#include lib/keys
--#include lib/jobs/records
--#include lib/jobs/lanes
--#include lib/jobs/states

local MAX_REQUEUED = 400

-- Returns the keys of a session's jobs, including revoked jobs whose quotas the session still holds.
local function held_by(name)
  local keys, seen = {}, {}
  for _, hash in ipairs({session_key(name), PREFIX .. 'holds:' .. name}) do
    for _, field in ipairs(call('HKEYS', hash)) do
      if tonumber(field) and not seen[field] then keys[#keys + 1], seen[field] = field, true end
    end
  end
  return keys
end

-- Ends the session's claim on those of the jobs that are still its own, and returns them.
local function end_claims(name, keys)
  if #keys == 0 then return {} end
  local own, claimed = {}, {}
  for i, since in ipairs(call('HMGET', session_key(name), unpack(keys))) do
    if since then own[#own + 1], claimed[keys[i]] = keys[i], since end
  end
  call('HDEL', session_key(name), unpack(keys))
  free_quotas(name, keys)
  local jobs = load(own)
  for _, job in ipairs(jobs) do job.state, job.claimed = 'processing', claimed[job.key] end
  return jobs
end

-- Puts running jobs back in their places, with `note` added to their histories.
local function requeue(name, keys, note)
  for _, job in ipairs(end_claims(name, keys)) do
    if note ~= '' then job.details.history = (job.details.history or '') .. note end
    transition(job, 'pending')
  end
end
