#!lua flags=no-writes
-- Finds which jobs have finished or are gone.
-- KEYS is as in lib/keys.lua. ARGV[1] holds the job keys as JSON strings.
-- Returns the keys of those jobs, joined by commas. It writes nothing.
--#include lib/keys

local keys, by_line, ended = cjson.decode(ARGV[1]), {}, {}
for i, body in ipairs(call('HMGET', BODIES, unpack(keys))) do
  local line = body and string.match(body, '^[^\n]*')
  local jobs = line and (by_line[line] or {}) or ended
  jobs[#jobs + 1] = keys[i]
  if line then by_line[line] = jobs end
end
for line, jobs in pairs(by_line) do
  for _, state in ipairs({'completed', 'failed', 'cancelled'}) do
    local index = PREFIX .. state .. ':' .. line
    for i, score in ipairs(call('EXISTS', index) == 1 and call('ZMSCORE', index, unpack(jobs)) or {}) do
      if score then ended[#ended + 1] = jobs[i] end
    end
  end
end
return table.concat(ended, ',')
