-- Defines `add_tags` and `link_to_caller`, which record what new jobs belong to.
--#include lib/keys
--#include lib/jobs/index
--#include lib/jobs/records
--#include lib/jobs/states

local function add_tags(line, keys, scores, state, tags)
  local words, joined = {}, table.concat(tags, '\t') .. '\t'
  for i, key in ipairs(keys) do words[2 * i - 1], words[2 * i] = key, joined end
  call('HSET', TAGS, unpack(words))
  any_tags = true
  move_in_tags(line, keys, scores, nil, state)
end

-- Makes these jobs the children of `caller`, if that job exists. A child does not wait for its caller.
local function link_to_caller(keys, caller)
  local job, edges = load({int(caller)})[1], {}
  if not job then return end
  for i, key in ipairs(keys) do edges[i] = job.key .. key end
  zadd(EDGES, edges, nil, '0')
  mark_awaited(job)
end
