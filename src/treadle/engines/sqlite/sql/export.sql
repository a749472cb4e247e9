-- Named statements for moving data. `bounds.py` explains ROWS_TO_REACH.

-- name: summaries
SELECT json_group_array(json_array(
  key,
  bytes + ifnull(octet_length(history), 0) + ifnull(octet_length(progress), 0),
  json(iif(parents IS NULL, '[]', (SELECT json_group_array(parent) FROM $edges WHERE child = job.key AND met = 0))),
  iif(special, (SELECT quota FROM $heads WHERE key = job.key), NULL),
  iif(special, EXISTS (SELECT 1 FROM $steps WHERE key = job.key), 0)
))
FROM (SELECT key, bytes, history, progress, special, parents FROM $jobs WHERE key > ?1 ORDER BY key LIMIT ?2) AS job

-- name: step_sizes
SELECT length(value) AS size FROM $steps WHERE key = ?1 AND name >= ?2 ORDER BY name

-- name: steps
-- Up to ?3 of a job's steps, from the name ?2 on.
SELECT json_group_array(name), json_group_array(length(value)), CAST(group_concat(value, '') AS BLOB) FROM (
  SELECT name, value FROM $steps WHERE key = ?1 AND name >= ?2 ORDER BY name
  LIMIT ifnull(ROWS_TO_REACH(PIECE_BYTES, step_sizes, ?3), ?3)
)

-- name: fence
SELECT number, key FROM $fences WHERE source = ?1

-- name: import_schedules
INSERT OR REPLACE INTO $schedules SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM json_each(?1)
