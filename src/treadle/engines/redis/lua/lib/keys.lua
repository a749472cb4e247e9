-- The key map, and what every script needs. All of a namespace's job keys start with `{namespace}:`.
--
--   meta                   hash  format, last (job key), offset (of the clock), kept_jobs, kept_bytes,
--                                heard_until (when the last listener's lease ends), feed_end
--   bodies                 hash  job key -> line .. '\n' .. body
--   results                hash  job key -> result
--   details                hash  job key -> msgpack map; a plain job has none
--   blob:<name>            string  a body or result too large to pass through Lua
--   aliases                hash  custom id -> job key
--   <state>:<line>         zset  job keys, scored by minus their priority; a job is in exactly one
--                                (a pending job with a lane is in `laned`, not `pending`)
--   aged:<state>:<line>    zset  those of them whose priority is not 0, in key order
--   lines                  set   every line that has a job
--   ready                  zset  queues that may have pending jobs, in name order
--   ready:<queue>          zset  its lines that may. A score above 0 says that the line has no priorities and no
--                                lanes' turns, and no key below that score
--   paused                 set   queues
--   timers                 zset  job keys, by when they are due, expire or may be pruned
--   finished               list  msgpack time and keys of completed and cancelled jobs, oldest first
--   sessions               zset  workers, by when their lease ends
--   session:<name>         hash  number, synced, profile, and job key -> when it was claimed
--   fences                 hash  source -> msgpack of the last batch that it inserted, and its first job
--   lane:<line>\t<lane>    zset  a lane's pending jobs, scored like the indexes
--   turns:<line>           zset  turn .. lane for each lane that is not parked, scored like its first job
--   turn_of                hash  line .. '\t' .. lane -> turn
--   running                hash  quota -> how many jobs hold it
--   holds:<session>        hash  job key -> the quotas that it holds, each ending a line; then perhaps
--                                '\t' .. line .. '\t' .. lane, of a lane that gets a turn when they are freed
--   starts:<quota>         list  when each of its latest starts stops counting against the rate
--   heads                  hash  ordered quota -> the job that the others wait for
--   parked                 hash  quota -> the lanes that wait for it, one to a line
--   lane_timers            zset  line .. '\t' .. lane, by when its rate allows another start
--   uniques                hash  unique name -> msgpack {latest, holder, waiters}
--   edges                  zset  job key .. dependant's key
--   unmet                  zset  dependant's key .. job key, until that job completes
--   chores                 hash  job key -> the last dependant that has heard how it ended
--   steps:<key>            hash  step -> 'v' .. value, or 'b' .. blob
--   schedules              hash  name -> msgpack text, last job
--   ticks                  zset  schedules, by when they are due
--   sent:<sender>          string  a client's last write and its reply, in case it is sent again
--   ledger:<table>         hash  counters: row -> msgpack array of numbers
--   ledgers                zset  table .. '\n' .. row, by when the row expires
--   roster<map>            zset  a map's keys, by when they expire; <map> is '' for the workers, or else name .. '\n'
--   posting:<map><key>     hash  a map's entry: text (its value), posted (when it was put)
--   orders:<map><key>      hash  that entry's fields: name -> number
--   leaders                hash  lock -> the session that holds it
--   journal:<name>         list  a log's chunks
--   journals               zset  logs, by when they expire
--   journal_sizes          hash  log -> bytes
--   journal_dropped        hash  log -> how many chunks its cap has dropped
--   listeners              zset  who listens to events, by when their lease ends
--   feed                   zset  the log of events: position .. ' ' .. chunk, by that position
--
-- KEYS[1] is `meta`. KEYS[2] never exists, so a cluster answers TRYAGAIN while the slot moves, before the
-- script starts; otherwise it could fail halfway, on a key that had already left.

local call, unpack, format, pack = redis.call, unpack, string.format, cmsgpack.pack
local META = KEYS[1]
local PREFIX = string.sub(META, 1, -#'meta' - 1)
local BODIES = PREFIX .. 'bodies'

-- Lua's own conversion keeps only 14 digits, and some servers write round numbers with an exponent.
local function int(number)
  return format('%d', number)
end

local now, last_key, has_listeners
do
  local time, meta = call('TIME'), call('HMGET', META, 'offset', 'last', 'heard_until')
  now, last_key = time[1] * 1000000 + time[2] + (meta[1] or 0), tonumber(meta[2] or 0)
  has_listeners = meta[3] and tonumber(meta[3]) > now
end

-- Keys never go back, so after the clock has been set back they are ahead of it, and no longer tell the time.
local keys_are_ahead = last_key > now + 1000000

-- A cluster sends each PUBLISH to all of its nodes, and each SPUBLISH only to this shard. A client of a cluster
-- says so by naming its `work` channel as KEYS[3]. An ACL may deny channels, and wake-ups are only hints, hence pcall.
local function publish(channel, message)
  redis.pcall(KEYS[3] and 'SPUBLISH' or 'PUBLISH', PREFIX .. channel, message)
end
