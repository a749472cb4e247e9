-- Named queries. Each gives one row, since the driver gives up the GIL at every row. Blobs come back
-- joined, with their lengths in the JSON beside them.

-- name: inserted
SELECT json_group_array(json_array(key, created)) FROM inserted

-- name: newest
SELECT key FROM newest

-- name: replies
SELECT count(*) FROM reply

-- name: changed
SELECT (SELECT min(position) FROM to_change WHERE left_over), count(*),
       EXISTS (SELECT 1 FROM $chores) OR EXISTS (SELECT 1 FROM $discarded_steps)
FROM reply

-- name: exchanged
SELECT
  json_object(
    'now', now,
    'stale', NOT ifnull((SELECT synced FROM $sessions WHERE name = ?1), false),
    'more', EXISTS (SELECT 1 FROM $chores) OR EXISTS (SELECT 1 FROM $discarded_steps),
    'cut', (SELECT cut FROM claim_end),
    'stopped_after', (SELECT stopped_after FROM claim_end),
    'throttled', EXISTS (SELECT 1 FROM wake_times) OR EXISTS (SELECT 1 FROM $lanes WHERE timer IS NOT NULL),
    'next_due', (
      SELECT min(time) FROM (
        SELECT time FROM wake_times
        UNION ALL SELECT min(timer) FROM $jobs WHERE timer IS NOT NULL
        UNION ALL SELECT min(timer) FROM $lanes WHERE timer IS NOT NULL
        UNION ALL SELECT min(until) FROM $paused_lanes WHERE until IS NOT NULL
      )
    ),
    'has_listeners', (SELECT has_listeners FROM has_listeners),
    'next_tick', (SELECT min(due) FROM $schedules),
    'revoked', json((SELECT json_group_array(key) FROM reply)),
    'expired', json((SELECT json_group_array(name) FROM $sessions WHERE expires < now))
  ),
  claims.*
FROM clock, (
  SELECT
    json_array(
      json_group_array(claimed.key),
      json_group_array(line),
      json_group_array(ifnull(length(body), 0)),
      json_group_object(claimed.key, json_object(
        'alias', alias, 'due', due, 'history', ifnull(history, ''), 'lane', lane, 'unique', uniq,
        'expires', expires, 'after', json(parents), 'created', (SELECT time FROM $created WHERE key = claimed.key),
        'tolerant', json(iif(tolerant, 'true', NULL)), 'caller', caller, 'output_bytes', output_bytes
      )) FILTER (WHERE coalesce(special, alias, due, expires, history) IS NOT NULL),
      json_group_object(claimed.key, json(tags)) FILTER (WHERE tags IS NOT NULL)
    ),
    CAST(group_concat(body, '') AS BLOB)
  FROM claimed CROSS JOIN $jobs USING (key) LEFT JOIN $bodies USING (key)
) AS claims

-- name: past_retention
SELECT EXISTS (
  SELECT 1 FROM $jobs INDEXED BY $jobs_by_end WHERE (state = $COMPLETED OR state = $CANCELLED)
  AND since <= min(ifnull(?4, $NO_LIMIT), iif((SELECT jobs > ?2 OR bytes > ?3 FROM prunable_totals), $NO_LIMIT, now - ?1))
) OR EXISTS (SELECT 1 FROM $kept_names WHERE until <= now)
FROM clock

-- name: lines
SELECT json_group_object(line, name) FROM $lines WHERE line IN (SELECT value FROM json_each(?1))

-- name: dependants
SELECT json_group_array(child) FROM (SELECT child FROM $edges WHERE parent = ?1 ORDER BY child LIMIT ?2)

-- name: unmet
SELECT json_group_array(parent) FROM $edges WHERE child = ?1 AND met = 0

-- name: steps
SELECT json_group_object(name, length(value)), CAST(group_concat(value, '') AS BLOB) FROM (
  SELECT name, iif(?2 IS NOT NULL OR upto <= $MAX_BATCH_BYTES, (SELECT value FROM $steps WHERE rowid = number), NULL) AS value
  FROM (
    SELECT rowid AS number, name, sum(length(value)) OVER (ORDER BY name) AS upto
    FROM $steps WHERE key = ?1 AND name BETWEEN ifnull(?2, '') AND ifnull(?2, x'')
  )
)

-- name: output
SELECT json_group_array(json_array(position, bytes)), CAST(group_concat(data, '') AS BLOB) FROM (
  SELECT position, bytes, (SELECT data FROM $output WHERE rowid = number) AS data FROM (
    SELECT *, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM (
      SELECT rowid AS number, position, length(data) AS bytes FROM $output
      WHERE key = ?1 AND position > ?2 ORDER BY position LIMIT $MAX_BATCH_JOBS
    )
  )
  WHERE bytes_before < $MAX_BATCH_BYTES
)

-- name: schedules
SELECT now, (
  SELECT json_group_array(json_array(name, text, due, last_job)) FROM (
    SELECT * FROM $schedules WHERE name = ?1
    UNION ALL
    SELECT * FROM (
      SELECT * FROM $schedules WHERE ?1 IS NULL AND due <= iif(?2, (SELECT now FROM clock), $NO_LIMIT)
      ORDER BY due, name LIMIT ?4 OFFSET ?3
    )
  )
)
FROM clock

-- name: find
SELECT ifnull((SELECT key FROM $jobs WHERE alias = ?1), (SELECT key FROM $jobs WHERE key = ?2))

-- name: find_all
SELECT json_group_array((SELECT key FROM $jobs WHERE alias = wanted.value)) FROM json_each(?1) AS wanted

-- name: fetch
SELECT
  json_group_array(json_array(
    job.key, lines.name, state, priority,
    json_object(
      'alias', alias, 'due', due, 'history', ifnull(history, ''), 'progress', progress,
      'finished', iif(state IN $FINISHED, since, NULL), 'lane', lane, 'unique', uniq, 'expires', job.expires,
      'after', json(parents), 'cause', cause, 'created', (SELECT time FROM $created WHERE key = job.key),
      'tolerant', json(iif(tolerant, 'true', NULL)), 'unique_for', unique_for, 'caller', caller, 'tags', json(tags),
      'awaits', json(awaits), 'output_bytes', output_bytes
    ),
    ifnull(length(body), 0), min(length(result), ifnull(?3, length(result))), sessions.name, iif(state = $PROCESSING, since, NULL),
    bytes
  )),
  CAST(group_concat(body, '') AS BLOB),
  CAST(group_concat(iif(?3, substr(result, 1, ?3), result), '') AS BLOB)
FROM json_each(?1) AS wanted
CROSS JOIN $jobs AS job ON job.key = wanted.value
CROSS JOIN $lines AS lines USING (line)
LEFT JOIN $sessions AS sessions USING (session)
LEFT JOIN $bodies AS bodies ON bodies.key = job.key AND ?2

-- name: fetch_sizes
SELECT json_group_array(ifnull(
  iif(?2, bytes, min(ifnull(length(result), 0), ifnull(?3, bytes))) + ifnull(octet_length(history), 0), 0
))
FROM json_each(?1) AS wanted LEFT JOIN $jobs AS job ON job.key = wanted.value

-- name: matching
WITH
  states AS (SELECT value FROM json_each(:states)),
  chosen AS (SELECT line FROM $lines WHERE queue = ifnull(:queue, queue) AND task = ifnull(:task, task)),
  matching AS (SELECT * FROM counts WHERE state IN states AND line IN chosen)

-- name: ranges
SELECT json_group_array(json_array(state, line)), ifnull(sum(jobs), 0) FROM matching WHERE jobs > 0

-- name: page
SELECT
  (SELECT json_group_array(key) FROM ({keys} LIMIT :limit OFFSET :offset)),
  (SELECT ifnull(sum(jobs), 0) FROM matching)

-- name: range_by_priority
SELECT key, priority FROM $jobs INDEXED BY $jobs_by_rank WHERE state = {state} AND line = {line}

-- name: merge_by_priority
ORDER BY priority {forwards}, key {backwards}

-- name: range_by_created
SELECT key FROM $jobs INDEXED BY $jobs_by_rank WHERE state = {state} AND line = {line} AND priority = 0
UNION ALL SELECT key FROM $jobs INDEXED BY $jobs_by_age WHERE state = {state} AND line = {line} AND priority <> 0

-- name: merge_by_created
ORDER BY key {forwards}

-- name: keys_by_priority
SELECT key FROM $jobs INDEXED BY $jobs_by_rank WHERE state IN states AND line IN chosen
ORDER BY priority {forwards}, key {backwards}

-- name: keys_by_created
SELECT * FROM (
  SELECT key FROM $jobs INDEXED BY $jobs_by_rank WHERE state IN states AND line IN chosen AND priority = 0
  ORDER BY key {forwards} LIMIT :offset + :limit
)
UNION ALL
SELECT * FROM (
  SELECT key FROM $jobs INDEXED BY $jobs_by_age WHERE state IN states AND line IN chosen AND priority <> 0
  ORDER BY key {forwards} LIMIT :offset + :limit
)
ORDER BY key {forwards}

-- name: keys_by_scan
SELECT key FROM $jobs NOT INDEXED WHERE state IN states AND line IN chosen ORDER BY key {forwards}

-- name: tag_counts
-- How many jobs with `:tag` each state has, as rows to be added up. It reads no job but those that are processing.
WITH
  running AS (SELECT count(*) AS jobs FROM $jobs AS job CROSS JOIN $tagged USING (key) WHERE job.state = $PROCESSING AND tag = :tag),
  states AS (SELECT value FROM json_each(:states)),
  tag_counts (state, jobs) AS (
    SELECT value, (SELECT count(*) FROM $tagged WHERE tag = :tag AND state = value) FROM states
    UNION ALL SELECT $PROCESSING, jobs FROM running
    UNION ALL SELECT $PENDING, -jobs FROM running
  )

-- name: count_tagged
SELECT json_group_array(json_array(state, jobs)) FROM tag_counts

-- name: tagged_page
-- It follows `tag_counts`. A page in order of age is merged from the start of each state's range of the index.
, ranges AS (SELECT DISTINCT iif(value = $PROCESSING, $PENDING, value) AS tallied FROM states),
matching AS NOT MATERIALIZED (
  SELECT tagged.key, tagged.state, priority FROM $tagged AS tagged CROSS JOIN $jobs AS job USING (key)
  WHERE tag = :tag AND +job.state IN states
    AND +line IN (SELECT line FROM $lines WHERE queue = ifnull(:queue, queue) AND task = ifnull(:task, task))
),
page AS (
  SELECT key FROM ranges CROSS JOIN $jobs
  WHERE key IN (SELECT key FROM matching WHERE matching.state = tallied {order} LIMIT :offset + :limit)
  {order} LIMIT :limit OFFSET :offset
)
SELECT (SELECT json_group_array(key) FROM page), iif(
  ifnull(:queue, :task) IS NULL,
  (SELECT sum(jobs) FROM tag_counts WHERE state IN states),
  (SELECT count(*) FROM matching WHERE state IN ranges)
)

-- name: tallies
SELECT
  (SELECT json_group_array(json_array(name, state, jobs)) FROM counts JOIN $lines USING (line) WHERE jobs > 0),
  (SELECT json_group_array(queue) FROM $paused)

-- name: sessions
SELECT json_group_array(json_array(name, expires - now, expires, ifnull(jobs, 0), profile))
FROM clock, $sessions
LEFT JOIN (SELECT session, count(*) AS jobs FROM $jobs WHERE state = $PROCESSING GROUP BY session) USING (session)

-- name: ended
SELECT json_group_array(value) FROM json_each(?1)
WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = value AND state IN $UNFINISHED)

-- name: wakeups
-- The bell, those of the jobs ?1 that have ended with any small results, and the handovers after the key ?2 to
-- the sessions ?3.
SELECT bell, (
  SELECT json_group_object(value, iif(state IN $SUCCEEDED AND length(result) <= $MAX_ANNOUNCED_BYTES, hex(result), ''))
  FROM json_each(?1) LEFT JOIN $jobs ON $jobs.key = value WHERE ifnull(state NOT IN $UNFINISHED, true)
), last_handed, CASE WHEN last_handed > ?2 THEN (
  SELECT json_group_array(json_array(key, holder.name, number, lines.name, hex(body)))
  FROM handed CROSS JOIN $sessions AS holder USING (session) CROSS JOIN $lines AS lines USING (line) CROSS JOIN $bodies USING (key)
  WHERE key > ?2 AND holder.name IN (SELECT value FROM json_each(?3))
) END
FROM $meta

-- name: identity
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
FROM pragma_application_id, pragma_user_version

-- name: schema
-- Every table of Treadle's has a slash in its name, after its namespace.
SELECT user_version, schema_version, (SELECT json_group_array(name) FROM sqlite_schema WHERE type = 'table' AND name GLOB '*/*')
FROM pragma_user_version, pragma_schema_version
