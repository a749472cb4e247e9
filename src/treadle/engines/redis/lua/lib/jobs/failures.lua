-- Defines `file_failure` and `unfile_failure`, which keep the index of failed jobs. Their caller saves the job.
--#include lib/keys

local function file_failure(job, group, time)
  job.details.group = group
  call('ZADD', PREFIX .. 'failures:' .. group, int(time), job.key)
  call('SADD', PREFIX .. 'failure_groups', group)
end

local function unfile_failure(job)
  local group = job.details.group
  job.details.group = nil
  call('ZREM', PREFIX .. 'failures:' .. group, job.key)
  if call('EXISTS', PREFIX .. 'failures:' .. group) == 0 then call('SREM', PREFIX .. 'failure_groups', group) end
end
