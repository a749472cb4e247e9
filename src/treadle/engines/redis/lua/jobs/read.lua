#!lua flags=allow-oom
-- Reads jobs, and stops after the one that brings the reply to the byte limit of a batch.
-- KEYS is as in lib/keys.lua. ARGV[1] is 1 to watch the jobs. ARGV[2] is the `Detail`, which says which blobs count
-- towards the limit. The job keys follow.
-- Returns how many of the keys it handled, and a row for each job that exists: key, state, score, stored body, details,
-- result, session and claim time.
-- When watching, each unfinished job is marked so that its key is published on the `finished` channel when it ends.
--#include lib/keys
--#include lib/jobs/records

local RESULT, FULL = 1, 2
local watching, detail, reply, running = ARGV[1] == '1', tonumber(ARGV[2]), {}, {}
local jobs, handled = load_some({unpack(ARGV, 3)}, $MAX_BATCH_BYTES, function(job)
  job.result = call('HGET', RESULTS, job.key)
  return #(job.result or '') + (detail == FULL and job.details.body_bytes or 0) + (detail >= RESULT and job.details.result_bytes or 0)
end)
for i, job in ipairs(jobs) do
  -- Jobs that are read together are often in the same state.
  if read_state(job, i > 1 and jobs[i - 1].state) then
    if watching and not ENDED[job.state] and not job.details.watched then
      job.details.watched = true
      save(job)
    end
    local row = {
      job.key, job.state, job.score, job.body, next(job.details) and pack(job.details) or false,
      job.result, false, false,
    }
    reply[#reply + 1] = row
    if job.state == 'processing' then running[#running + 1], running[job.key] = job.key, row end
  end
end

for _, name in ipairs(running[1] and call('ZRANGE', SESSIONS, 0, -1) or {}) do
  for i, since in ipairs(call('HMGET', session_key(name), unpack(running))) do
    if since then running[running[i]][7], running[running[i]][8] = name, since end
  end
end
return {handled, reply}
