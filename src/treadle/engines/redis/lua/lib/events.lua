-- Defines `append_events` and `publish_job_event`, which append to the log of events. Callers first check
-- `has_listeners`, since events are recorded only while somebody listens.
--#include lib/keys

-- Takes JSON objects joined by commas, and appends them as one chunk. The log keeps only its last
-- bytes, and expires by itself if its listeners vanish.
local function append_events(text)
  local log, position = PREFIX .. 'feed', call('HINCRBY', META, 'feed_end', int(#text))
  call('ZADD', log, int(position), int(position) .. ' ' .. text)
  call('ZREMRANGEBYSCORE', log, '-inf', '(' .. int(position - $MAX_EVENT_LOG_BYTES))
  call('PEXPIRE', log, '60000', 'NX')
end

-- Appends one `StoredEvent` that stands for `count` jobs, whose keys run from `key` on.
local function publish_job_event(kind, line, key, count, alias)
  append_events(format(
    '{"kind":"%s","time":%d,"line":%s,"key":%d,"count":%d,"alias":%s}',
    kind, now, cjson.encode(line), key, count, cjson.encode(alias or cjson.null)
  ))
end
