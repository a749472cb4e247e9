-- The queries of an export or an archive.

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

-- name: staged_items
SELECT batch FROM $staged LEFT JOIN $fences AS fence ON source = 'queue ' || name
WHERE kind = 'queue' AND name = ?1 AND $staged.number > ifnull(fence.number, 0)

-- name: staged_jobs
-- The jobs of one batch have consecutive keys, and the fence holds the first.
SELECT json_group_object(id.value, fence.key + id.key)
FROM $staged JOIN $fences AS fence ON source = 'pipe ' || name, json_each(batch) AS id
WHERE kind = 'pipe' AND name = ?1 AND $staged.number <= fence.number
