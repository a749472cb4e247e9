-- Named statements for moving data. Those that give many rows start after the last row of the page before.

-- name: outlines
SELECT json_group_array(json_array(
  key,
  bytes + ifnull(octet_length(history), 0) + ifnull(octet_length(progress), 0)
    + iif(special, (SELECT ifnull(sum(length(value)), 0) FROM $steps WHERE key = job.key), 0),
  json(iif(parents IS NULL, '[]', (SELECT json_group_array(parent) FROM $edges WHERE child = job.key AND met = 0))),
  iif(special, (SELECT quota FROM $heads WHERE key = job.key), NULL),
  iif(special, EXISTS (SELECT 1 FROM $steps WHERE key = job.key), 0)
))
FROM (SELECT key, bytes, history, progress, special, parents FROM $jobs WHERE key > ?1 ORDER BY key LIMIT ?2) AS job

-- name: value_sizes
SELECT json_group_array(ifnull((SELECT length(value) FROM $large_values WHERE space = ?1 AND key = wanted.value), 0))
FROM json_each(?2) AS wanted

-- name: items
SELECT item, priority FROM $items WHERE queue = ?1 AND item > ?2 ORDER BY item

-- name: members
SELECT key, member FROM $members WHERE (key, member) > (?2, ?3) AND key < ?1 || x'ff' ORDER BY key, member

-- name: fence
SELECT number, key FROM $fences WHERE source = ?1

-- name: restore_schedules
INSERT OR REPLACE INTO $schedules SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM json_each(?1)
