#!lua flags=allow-oom
-- Puts failed jobs that are in no group into one.
-- KEYS is as in lib/keys.lua. ARGV[1] holds the `Filing`s, in msgpack.
-- Returns nothing. It is safe to repeat.
--#include lib/keys
--#include lib/jobs/records
--#include lib/jobs/failures

for _, filing in ipairs(cmsgpack.unpack(ARGV[1])) do
  local job = find(int(filing[1]), 'failed')
  if job and job.state == 'failed' and not job.details.group then
    file_failure(job, filing[2], filing[3])
    save(job)
  end
end
