#!lua flags=allow-oom
-- Reads jobs. ARGV: 'watch' to be told when they end, else 'read'; the bytes after which to stop, or ''; keys...
-- Reply: the rows, and the last key that was read if it stopped early. Each job that exists has a row: key, state,
-- score, stored body (only its line when watching), details, result, session, claim time.
--#include keys
--#include jobs

local watching, room = ARGV[1] == 'watch', tonumber(ARGV[2]) or math.huge
local reply, running, last = {}, {}, false
for _, job in ipairs(load({unpack(ARGV, 3)})) do
  if probe(job) then
    if watching and not ENDED[job.state] and not job.details.watched then
      job.details.watched = true
      save(job)
    end
    local details, result = next(job.details) and pack(job.details), call('HGET', RESULTS, job.key)
    local row = {job.key, job.state, job.score, watching and job.line or job.body, details or false, result, false, false}
    reply[#reply + 1] = row
    if job.state == 'processing' then running[#running + 1], running[job.key] = job.key, row end
    room = room - #row[4] - #(details or '') - #(result or '') - (job.details.result_bytes or 0)
    if room <= 0 then
      last = job.key
      break
    end
  end
end

for _, name in ipairs(running[1] and call('ZRANGE', SESSIONS, 0, -1) or {}) do
  for i, since in ipairs(call('HMGET', session_key(name), unpack(running))) do
    if since then running[running[i]][7], running[running[i]][8] = name, since end
  end
end
return {reply, last}
