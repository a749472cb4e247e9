-- The map of a namespace's keys, and the definitions that every script on those keys needs: `PREFIX`, `META`, `BODIES`,
-- `now`, `last_key`, `keys_are_ahead`, `has_listeners`, `CLOCK_OFFSET`, `int`, `publish`, and short names for library
-- functions. It ends the script, before anything is written, unless the namespace is in this release's format.
--
-- KEYS[1] is the namespace's `meta` key. KEYS[2] is a key that never exists, which makes a cluster answer TRYAGAIN before
-- the script starts if the slot is moving. Otherwise a script could fail halfway, on a key that had already moved.
-- On a cluster, KEYS[3] is the `work` channel.
--
-- Every key starts with `{namespace}:`, and times are in microseconds. A line is one task's jobs in one queue, and a
-- session is one worker process. Key names are part of the stored format, so some differ from the words in the code.
--
-- Jobs
--   meta                   hash    format: the number of the stored format, which is 1 if it is absent.
--                                  migrating: how far an unfinished migration has come. last: the last job key.
--                                  clock_offset: how far tests have advanced the clock. kept_jobs, kept_bytes: the
--                                  totals for retention. heard_until: when the last event listener's lease ends.
--                                  feed_end: the position of the end of the log of events
--   bodies                 hash    job key -> its stored body, which is line .. '\n' .. body
--   results                hash    job key -> result
--   details                hash    job key -> msgpack map; a plain job has none
--   detailed               zset    lines, by the highest key of any of their jobs that has had details
--   blob:<name>            string  a body, result or step that is too large to pass through Lua
--   aliases                hash    custom id -> job key
--   steps:<key>            hash    a job's saved steps: name -> 'v' .. value, or 'b' .. blob
--   output:<key>           zset    a job's output: position .. ' ' .. block, scored by that position
--   <state>:<line>         zset    an index: job keys, scored by minus their priority. A job is in exactly one index.
--                                  A pending job that has a lane is in `laned`, not `pending`
--   aged:<state>:<line>    zset    the jobs of that index whose priority is not 0, in order of age
--   lines                  set     every line that has a job
--   ready                  zset    queues that may have pending jobs, in name order
--   ready:<queue>          zset    the queue's lines that may have pending jobs. A score above 0 means that the line has
--                                  no priorities, no lane with a turn, and no key below that score
--   paused                 set     the paused queues
--   timers                 zset    job keys, by when they are due, expire or may be pruned
--   finished               list    completed and cancelled jobs, oldest first: a time and the keys, in msgpack
--   failures:<group>       zset    the failed jobs of one group, by when they failed
--   failure_groups         set     every group that has a job
--
-- Besides the fields of `Details` and the names and sizes of its blobs, a job's details may have these fields.
--   awaited                other jobs depend on this one
--   watched                a client waits to hear when it ends
--   pinned                 it is past retention, but a dependant may still need its result
--   revived                it was retried after it ended, and entries of `finished` from before this time do not count
--   group                  the group of failures that it is in
--   heads                  the ordered quota of which it is the head
--   steps, step_blobs      it has saved steps, and some of those are blobs
--
-- Tags. A tag has indexes of its own for each line, named as if the line were line .. '\t' .. tag.
--   tags                   hash    job key -> its tags, each followed by '\t'
--   tag:<tag>              hash    line -> how many of its jobs have the tag, and '' -> how many of all those are unfinished
--   tag_ends:<tag>         set     the unique names of the tag's unfinished ends, as `tag_end_name` gives them
--
-- Workers and clients
--   sessions               zset    sessions, by when their lease ends
--   session:<name>         hash    number (of its last exchange), synced, profile, and job key -> when it was claimed.
--                                  offer: the terms of its offer, in msgpack. handed: the keys of the jobs that were
--                                  handed over under that offer, each followed by a space
--   offers                 zset    sessions that have an offer, by how many more jobs they would take
--   sent:<sender>          string  the number and reply of a client's last write, in case it is sent again
--   fences                 hash    source -> the number of its last inserted batch and that batch's first job, in msgpack
--
-- Lanes and limits. A turn is a lane's place in the round robin, and a quota is a named limit on running jobs or starts.
--   lane:<line>\t<lane>    zset    a lane's pending jobs, scored like an index
--   turns:<line>           zset    turn .. lane for each lane that is not parked, scored like the lane's first job
--   lanes                  zset    line .. '\t' .. lane for each lane that has pending jobs, in name order
--   paused_lanes           zset    lanes, by when their pause ends
--   turn_of                hash    line .. '\t' .. lane -> turn
--   running                hash    quota -> how many jobs hold it
--   holds:<session>        hash    job key -> the quotas that the job holds, each followed by '\n'. It may end with
--                                  '\t' .. line .. '\t' .. lane, for a lane that gets a turn when they are freed
--   starts:<quota>         list    when each recent start stops counting against the rate
--   heads                  hash    ordered quota -> its head, the job that must end before the next may start
--   parked                 hash    quota -> the lanes that wait for it, each as '\n' .. line .. '\t' .. lane .. '\n'
--   lane_timers            zset    line .. '\t' .. lane, by when the lane's rate allows another start
--
-- Dependencies, unique jobs and schedules
--   edges                  zset    parent's key .. dependant's key, or caller's key .. child's key
--   unmet                  zset    dependant's key .. parent's key, until the parent completes
--   chores                 hash    parents whose dependants need updating: parent's key -> the last dependant updated
--   uniques                hash    unique name -> msgpack {latest, holder, waiters, resting}
--   kept_names             hash    unique name -> the completed job that keeps it
--   kept_until             zset    those names, by when they are free again
--   schedules              hash    name -> the schedule's text and its last job, in msgpack
--   ticks                  zset    schedules, by when they are next due
--
-- Counters, maps, locks and logs
--   ledger:<table>         hash    a table of counters: row -> msgpack array of numbers
--   ledgers                zset    rows of counters as table .. '\n' .. row, by when they expire
--   roster<map>            zset    a map's keys, by when they expire. <map> is '' for the workers, or else name .. '\n'
--   posting:<map><key>     hash    a map's entry: text (its value) and posted (when it was put)
--   orders:<map><key>      hash    that entry's fields: name -> number
--   leaders                hash    lock -> the session that holds it
--   journal:<name>         list    a log's chunks
--   journals               zset    logs, by when they expire
--   journal_sizes          hash    log -> its size in bytes
--   journal_dropped        hash    log -> how many chunks its cap has dropped
--   listeners              zset    event listeners, by when their lease ends
--   feed                   zset    the log of events: position .. ' ' .. chunk, scored by that position

local call, unpack, format, pack = redis.call, unpack, string.format, cmsgpack.pack
local META = KEYS[1]
local PREFIX = string.sub(META, 1, -#'meta' - 1)
local BODIES = PREFIX .. 'bodies'
local CLOCK_OFFSET = 'clock_offset' -- lib/migration.lua says why the field is not `offset`.

-- Formats an integer for Redis. Lua's own conversion keeps only 14 digits, and some servers write round numbers with an
-- exponent.
local function int(number)
  return format('%d', number)
end

-- Code that draws a job key or a turn raises `last_key`, and `flush_changes` stores it.
local now, last_key, has_listeners
do
  local time, meta = call('TIME'), call('HMGET', META, CLOCK_OFFSET, 'last', 'heard_until', 'format', 'migrating')
  if (meta[4] or '1') ~= '$FORMAT' or meta[5] then
    return redis.error_reply(tonumber(meta[4] or 1) > $FORMAT and 'NEWER ' .. meta[4] or 'MIGRATE first')
  end
  now, last_key = time[1] * 1000000 + time[2] + (meta[1] or 0), tonumber(meta[2] or 0)
  has_listeners = meta[3] and tonumber(meta[3]) > now
end

-- A job's key is normally its creation time. Keys never decrease, so after the server's clock is set back they are ahead
-- of it, and new jobs must store their creation time in their details.
local keys_are_ahead = last_key > now + 1000000

-- Publishes a wake-up, and returns the number of receivers or an error. A cluster sends PUBLISH to all its nodes but
-- SPUBLISH only to this shard, so a cluster's client asks for SPUBLISH by passing KEYS[3]. It uses pcall because an ACL
-- may deny channels, and wake-ups are only hints.
local function publish(channel, message)
  return redis.pcall(KEYS[3] and 'SPUBLISH' or 'PUBLISH', PREFIX .. channel, message)
end
