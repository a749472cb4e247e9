#!lua flags=no-writes
-- ARGV: job keys. Reply: the fields of an `Outline` for each job that exists.
--#include keys
--#include jobs

local reply = {}
for i, job in ipairs(load(ARGV)) do
  local key, details, unmet = job.key, job.details, {}
  local size = #job.body + call('HSTRLEN', RESULTS, key) + call('HSTRLEN', DETAILS, key)
    + (details.body_bytes or 0) + (details.result_bytes or 0)
  for _, value in ipairs(details.steps and call('HVALS', PREFIX .. 'steps:' .. key) or {}) do
    size = size + (string.sub(value, 1, 1) == 'b' and call('STRLEN', PREFIX .. 'blob:' .. string.sub(value, 2)) or #value)
  end
  for j, edge in ipairs(details.after and call('ZRANGE', PREFIX .. 'unmet', '[' .. key, '(' .. key .. ':', 'BYLEX') or {}) do
    unmet[j] = tonumber(string.sub(edge, #key + 1))
  end
  reply[i] = {tonumber(key), size, unmet, details.heads or false, details.steps and 1 or 0}
end
return reply
