-- The named statements of an export, an import or an archive.

-- name: summaries
-- A `JobSummary` for each of the first ?2 jobs after the key ?1.
SELECT json_group_array(json_array(
  key,
  bytes + ifnull(octet_length(history), 0) + ifnull(octet_length(progress), 0),
  json(iif(parents IS NULL, '[]', (SELECT json_group_array(parent) FROM $edges WHERE child = job.key AND met = 0))),
  iif(special, (SELECT quota FROM $heads WHERE key = job.key), NULL),
  iif(special, EXISTS (SELECT 1 FROM $steps WHERE key = job.key), 0)
))
FROM (SELECT key, bytes, history, progress, special, parents FROM $jobs WHERE key > ?1 ORDER BY key LIMIT ?2) AS job

-- name: finished_since
SELECT json_group_object(key, since) FROM $jobs INDEXED BY $jobs_by_end
WHERE (state = $COMPLETED OR state = $CANCELLED) AND since >= ?1

-- name: first_key_behind
-- The key of the first job of the source ?1's last batch, or no row if the batch ?2 has not passed its fence.
SELECT key FROM $fences WHERE source = ?1 AND number >= ?2

-- name: import_schedules
-- Stores each `StoredSchedule` in the JSON array ?1.
INSERT OR REPLACE INTO $schedules SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM json_each(?1)

-- name: kept_names
-- Each `KeptName` of the first ?2 after the name ?1.
SELECT json_group_array(json_array(name, key, until)) FROM (SELECT * FROM $kept_names WHERE name > ?1 ORDER BY name LIMIT ?2)

-- name: import_kept_names
-- Stores each `KeptName` in the JSON array ?1.
INSERT OR REPLACE INTO $kept_names SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?1)

-- name: import_output
-- Stores blocks of the job ?1's output. ?2 is JSON: {position: span in ?3}.
INSERT OR IGNORE INTO $output SELECT ?1, key, substr(?3, (value >> $SPAN_BITS) + 1, value & $SPAN_MASK) FROM json_each(?2)
