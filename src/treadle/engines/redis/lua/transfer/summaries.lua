#!lua flags=no-writes
-- Describes jobs for an export, without returning their bodies or results.
-- KEYS is as in lib/keys.lua. ARGV holds the job keys.
-- Returns how many of the keys it handled, and a `JobSummary` for each of those jobs that exists. It writes nothing.
--#include lib/keys
--#include lib/jobs/records

local MAX_EDGES = 5000

local summaries, edges, handled = {}, 0, 0
while handled < #ARGV and edges < MAX_EDGES do
  handled = handled + 1
  local job = load({ARGV[handled]})[1]
  if job then
    local key, details, unmet = job.key, job.details, {}
    local size = #job.body + call('HSTRLEN', RESULTS, key) + call('HSTRLEN', DETAILS, key) + blob_bytes(job)
    local found = details.after and call('ZRANGE', PREFIX .. 'unmet', '[' .. key, '(' .. key .. ':', 'BYLEX')
    for i, edge in ipairs(found or {}) do
      unmet[i] = tonumber(string.sub(edge, #key + 1))
    end
    edges = edges + #(details.after or {})
    summaries[#summaries + 1] = {tonumber(key), size, unmet, details.heads or false, details.steps and 1 or 0}
  end
end
return {handled, summaries}
