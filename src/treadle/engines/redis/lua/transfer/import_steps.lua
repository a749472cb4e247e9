#!lua
-- Adds more steps to a job that has been restored.
-- KEYS is as in lib/keys.lua. ARGV holds the job's key, and then each step's name and stored value.
-- Returns nothing. Steps that the job already has are kept, so it is safe to repeat.
--#include lib/keys
--#include lib/jobs/records

local function blob_of(value)
  return string.sub(value, 1, 1) == 'b' and PREFIX .. 'blob:' .. string.sub(value, 2)
end

local job = load({ARGV[1]})[1]
if not job then return end
-- A script cannot be rolled back, so everything that can refuse the call comes first.
for i = 3, #ARGV, 2 do
  local blob = blob_of(ARGV[i])
  if blob and call('EXISTS', blob) == 0 then return redis.error_reply('OOM evicted') end
end

local steps = PREFIX .. 'steps:' .. job.key
for i = 3, #ARGV, 2 do
  local blob = blob_of(ARGV[i])
  call('HSETNX', steps, ARGV[i - 1], ARGV[i])
  if blob then
    -- A move that is repeated sends the value again under another name, and that copy is not needed.
    call(call('HGET', steps, ARGV[i - 1]) == ARGV[i] and 'PERSIST' or 'UNLINK', blob)
    job.details.step_blobs = true
  end
end
job.details.steps = true
save(job)
