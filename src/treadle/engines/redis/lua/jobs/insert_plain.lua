#!lua
-- Stores many jobs that have no options other than a priority.
-- KEYS is as in lib/keys.lua. ARGV starts with the sender and its call number. ARGV[3] is [lines, scores, blobs] in
-- msgpack, and each job's stored body follows. Lines and scores have one entry for each job, or one for all. Blobs is
-- {position: [blob, bytes]} or nil.
-- Returns the first job's key. All the jobs are stored or none is, and a resent call is applied once.
--#include lib/keys
--#include lib/jobs/blobs
--#include lib/once
--#include lib/events
--#include lib/jobs/index

local lines, scores, blobs = unpack(cmsgpack.unpack(ARGV[3]), 1, 3)
local blob_keys = {}
for _, blob in pairs(blobs or {}) do blob_keys[#blob_keys + 1] = blob_key(blob[1]) end
local refusal = check_blobs(blob_keys)
if refusal then return refusal end

local first, count, by_line = math.max(now, last_key + 1), #ARGV - 3, {}
for i = 1, count do
  local key, line, score = format('%d', first + i - 1), lines[i] or lines[1], scores[i] or scores[1]
  local jobs = by_line[line] or {keys = {}, scores = {}, count = 0}
  local position = jobs.count + 1
  by_line[line], jobs.count, jobs.keys[position], jobs.scores[position] = jobs, position, key, score
  if score ~= '0' then jobs.prioritized = true end
  scratch[2 * i - 1], scratch[2 * i] = key, ARGV[3 + i]
end
call('HSET', BODIES, unpack(scratch, 1, 2 * count))
for line, jobs in pairs(by_line) do add_to_index('pending', line, jobs.keys, jobs.prioritized and jobs.scores, true) end
if blobs or keys_are_ahead then
--#include lib/jobs/detailed
  local details, created = {}, keys_are_ahead and now or nil
  for i = 1, count do
    local blob = blobs and blobs[i]
    if blob or created then
      details[#details + 1] = int(first + i - 1)
      details[#details + 1] = pack({body_blob = blob and blob[1], body_bytes = blob and blob[2], created = created})
    end
  end
  call('HSET', PREFIX .. 'details', unpack(details))
  for line, jobs in pairs(by_line) do note_details(line, jobs.keys[jobs.count]) end
  for _, key in ipairs(blob_keys) do call('PERSIST', key) end
end
for i, line in ipairs(has_listeners and lines or {}) do
  publish_job_event('enqueued', line, first + i - 1, count / #lines)
end
call('HSET', META, 'last', int(first + count - 1))
return remember_reply(first)
