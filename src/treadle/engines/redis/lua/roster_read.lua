#!lua flags=no-writes
-- Reply: the time, and [name, posted, text] for each posting that has not expired.
--#include keys

local postings = {}
for _, name in ipairs(call('ZRANGE', PREFIX .. 'roster', int(now), '+inf', 'BYSCORE')) do
  local posting = call('HMGET', PREFIX .. 'posting:' .. name, 'posted', 'text')
  if posting[1] then postings[#postings + 1] = {name, posting[1], posting[2]} end
end
return {now, postings}
