-- Adding to the feed of events. Callers check `heard` first.

-- notices: JSON objects, joined by commas.
local function tell(notices)
  local feed, position = PREFIX .. 'feed', call('HINCRBY', META, 'feed_end', int(#notices))
  call('ZADD', feed, int(position), int(position) .. ' ' .. notices)
  call('ZREMRANGEBYSCORE', feed, '-inf', '(' .. int(position - 8388608))
  call('PEXPIRE', feed, '60000', 'NX')
end

local function publish_job_event(kind, line, key, count, alias)
  tell(format(
    '{"kind":"%s","time":%d,"line":%s,"key":%d,"count":%d,"alias":%s}',
    kind, now, cjson.encode(line), key, count, cjson.encode(alias or cjson.null)
  ))
end
