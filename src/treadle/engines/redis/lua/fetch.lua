#!lua flags=allow-oom
-- Reads jobs. ARGV: 'watch' to be told when they end, else 'read'; then keys...
-- Reply, for each job that exists: key, state, score, stored body, details, result, session, claim time.
--#include keys
--#include jobs

local reply, running = {}, {}
for _, job in ipairs(load({unpack(ARGV, 2)})) do
  if probe(job) then
    if ARGV[1] == 'watch' and not ENDED[job.state] and not job.details.watched then
      job.details.watched = true
      save(job)
    end
    local details, result = next(job.details) and pack(job.details), call('HGET', RESULTS, job.key)
    local row = {job.key, job.state, job.score, job.body, details or false, result, false, false}
    reply[#reply + 1] = row
    if job.state == 'processing' then running[#running + 1], running[job.key] = job.key, row end
  end
end

for _, name in ipairs(running[1] and call('ZRANGE', SESSIONS, 0, -1) or {}) do
  for i, since in ipairs(call('HMGET', session_key(name), unpack(running))) do
    if since then running[running[i]][7], running[running[i]][8] = name, since end
  end
end
return reply
