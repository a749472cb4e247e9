-- The queries for lanes, quotas and groups of failures.

-- name: paused_lanes
SELECT json_group_object(lane, until) FROM clock, $paused_lanes WHERE ifnull(until > now, true)

-- name: backlogs
SELECT json_group_array(json_array(
  name, lane,
  (SELECT count(*) FROM $jobs INDEXED BY $jobs_by_lane WHERE state = $PENDING_IN_LANE AND line = page.line AND lane = page.lane),
  (
    SELECT key FROM $jobs INDEXED BY $jobs_by_lane WHERE state = $PENDING_IN_LANE AND line = page.line AND lane = page.lane
    ORDER BY priority DESC, key LIMIT 1
  )
))
FROM (
  SELECT name, line, lane FROM $lines CROSS JOIN $lanes USING (line) WHERE name >= ?1 AND lane > iif(name = ?1, ?2, '')
  ORDER BY name, lane LIMIT $MAX_BATCH_JOBS
) AS page

-- name: oldest_without_lane
WITH wanted AS (SELECT line FROM $lines WHERE name = ?1)
SELECT min(key) FROM (
  SELECT min(key) AS key FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PENDING AND line = (SELECT line FROM wanted) AND priority = 0
  UNION ALL
  SELECT min(key) FROM $jobs INDEXED BY $jobs_by_age WHERE state = $PENDING AND line = (SELECT line FROM wanted) AND priority <> 0
)

-- name: quota_use
SELECT json_group_array(json_array(
  (SELECT count(*) FROM $holds WHERE quota = wanted.value),
  (SELECT count(*) FROM $starts WHERE quota = wanted.value AND +until > now),
  (SELECT key FROM $heads WHERE quota = wanted.value)
))
FROM clock, json_each(?1) AS wanted

-- name: failure_tallies
SELECT json_group_array(json_array(
  name, jobs,
  (SELECT min(time) FROM $failures WHERE number = each.number),
  (SELECT max(time) FROM $failures WHERE number = each.number),
  (SELECT key FROM $failures WHERE number = each.number ORDER BY time DESC, key DESC LIMIT 1)
)), (SELECT ifnull(sum(jobs), 0) FROM $tallies WHERE state = $FAILED)
FROM $failure_groups AS each

-- name: failed_keys
SELECT json_group_array(key) FROM (
  SELECT key FROM $failures WHERE number = (SELECT number FROM $failure_groups WHERE name = ?1)
  ORDER BY time DESC, key DESC LIMIT ?3 OFFSET ?2
)
