-- Named statements on priority queues and pipes. Blobs in JSON are hex.

-- name: taken
SELECT json_group_array(hex(item)) FROM taken

-- name: counted
SELECT key FROM reply

-- name: staged
SELECT number, batch FROM $staged WHERE kind = ?1 AND name = ?2 AND batch IS NOT NULL

-- name: queue_names
-- It hops from one queue to the next in the index, so it reads no items.
WITH RECURSIVE queues (name) AS (
  SELECT min(queue) FROM $items
  UNION ALL SELECT (SELECT min(queue) FROM $items WHERE queue > name) FROM queues WHERE name IS NOT NULL
)
SELECT json_group_array(name) FROM (
  SELECT name FROM queues WHERE name IS NOT NULL
  UNION SELECT name FROM $staged WHERE kind = 'queue' AND batch IS NOT NULL
)

-- name: push
INSERT OR IGNORE INTO $items SELECT ?1, unhex(value ->> 0), value ->> 1 FROM json_each(?2)

-- name: peek
SELECT json_group_array(json_array(hex(item), priority)) FROM (
  SELECT item, priority FROM $items WHERE queue = ?1 ORDER BY priority {order}, item {order} LIMIT ?3 OFFSET ?2
)

-- name: count
SELECT count(*) FROM $items WHERE queue = ?1 AND priority BETWEEN ?2 AND ?3

-- name: unstage_items
UPDATE $staged SET batch = NULL WHERE kind = 'queue' AND name = ?1 AND number = ?2

-- name: pipe_settings
SELECT json_group_array(settings) FROM $pipes

-- name: samples
SELECT json_group_array(json((
  SELECT json_group_array(hex(member)) FROM (SELECT member FROM $members WHERE key = wanted.value LIMIT ?2)
)))
FROM json_each(?1) AS wanted

-- name: clear
DELETE FROM $members WHERE key IN (SELECT value FROM json_each(?1))

-- name: keys
WITH RECURSIVE found (name) AS (
  SELECT min(key) FROM $members WHERE key >= ?1 AND key < ?1 || x'ff'
  UNION ALL SELECT (SELECT min(key) FROM $members WHERE key > name AND key < ?1 || x'ff')
  FROM found WHERE name IS NOT NULL
)
SELECT json_group_array(name) FROM found WHERE name IS NOT NULL

-- name: sizes
SELECT json_group_array((SELECT count(*) FROM $members WHERE key = wanted.value)) FROM json_each(?1) AS wanted

-- name: claims
SELECT json_group_array(json_array(id, number, job)) FROM $pipe_claims WHERE pipe = ?1

-- name: claimed
SELECT json_group_array(json(ifnull((SELECT members FROM $pipe_claims WHERE pipe = ?1 AND id = wanted.value), '[]')))
FROM json_each(?2) AS wanted
