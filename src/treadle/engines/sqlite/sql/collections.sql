-- Named statements on priority queues and pipes. In stored JSON, blobs are hex.
-- `bounds.py` explains ROWS_TO_REACH and EXCEEDS, and `batches.py` the spans that say where each value is in a joined blob.

-- name: taken
SELECT (SELECT key FROM reply), json_group_array(length(item)), CAST(group_concat(item, '') AS BLOB) FROM taken

-- name: counted
SELECT key FROM reply

-- name: staged
SELECT number, batch FROM $staged WHERE kind = ?1 AND name = ?2 AND batch IS NOT NULL

-- name: queue_names
-- The first ?2 names after ?1. It hops from one queue to the next in the index, so it reads no items.
WITH RECURSIVE queues (name) AS (
  SELECT min(queue) FROM $items WHERE queue > ?1
  UNION ALL SELECT (SELECT min(queue) FROM $items WHERE queue > name) FROM queues WHERE name IS NOT NULL LIMIT ?2
)
SELECT json_group_array(name) FROM (
  SELECT name FROM queues WHERE name IS NOT NULL
  UNION SELECT name FROM $staged WHERE kind = 'queue' AND name > ?1 AND batch IS NOT NULL
  ORDER BY name LIMIT ?2
)

-- name: push
-- ?2 is [[span, priority], ...], and ?3 the items joined.
INSERT OR IGNORE INTO $items
SELECT ?1, ifnull(substr(?3, (value ->> 0 >> $SPAN_BITS) + 1, value ->> 0 & $SPAN_MASK), x''), value ->> 1 FROM json_each(?2)

-- name: item_sizes
SELECT length(item) AS size FROM $items WHERE queue = ?1 ORDER BY priority {order}, item {order}

-- name: pop
INSERT INTO pop_items VALUES (?1, ifnull(ROWS_TO_REACH(PIECE_BYTES, item_sizes, ?2), ?2), ?3)

-- name: page_sizes
SELECT length(item) AS size FROM (
  SELECT item FROM $items WHERE queue = ?1 {after} ORDER BY priority {order}, item {order} LIMIT ?3 OFFSET ?2
)

-- name: peek
-- `after` is empty, or a condition on ?4 and ?5.
SELECT json_group_array(priority), json_group_array(length(item)), CAST(group_concat(item, '') AS BLOB) FROM (
  SELECT item, priority FROM $items WHERE queue = ?1 {after} ORDER BY priority {order}, item {order}
  LIMIT iif(?3 = 1, 1, ifnull(ROWS_TO_REACH(PIECE_BYTES, page_sizes, ?3), ?3)) OFFSET ?2
)

-- name: count
SELECT count(*) FROM $items WHERE queue = ?1 AND priority BETWEEN ?2 AND ?3

-- name: unstage_items
UPDATE $staged SET batch = NULL WHERE kind = 'queue' AND name = ?1 AND number = ?2

-- name: pipe_settings
SELECT json_group_array(settings) FROM $pipes

-- name: member_sizes
-- The members of the keys in ?1, and of the first key only those after ?2. Text sorts before every blob.
SELECT length(member) AS size
FROM json_each(?1) AS wanted CROSS JOIN $members AS held
ON held.key = wanted.value AND member > iif(wanted.key = 0, ?2, '')

-- name: members
SELECT json_group_array(position), json_group_array(length(member)), CAST(group_concat(member, '') AS BLOB) FROM (
  SELECT wanted.key AS position, member FROM json_each(?1) AS wanted CROSS JOIN $members AS held
  ON held.key = wanted.value AND member > iif(wanted.key = 0, ?2, '')
  LIMIT ifnull(ROWS_TO_REACH(?4, member_sizes, ?3), ?3)
)

-- name: source_sizes
SELECT length(member) AS size FROM json_each(?1) AS wanted CROSS JOIN $members AS held ON held.key = wanted.value

-- name: target_sizes
SELECT length(member) AS size FROM $members WHERE key = ?2

-- name: move
-- Moves members from the one key in ?1 to the key ?2. It moves all of them if ?5 is true and they are within ?3 members
-- and ?4 bytes, and otherwise one piece.
INSERT INTO move_members VALUES (?1 ->> 0, ?2, iif(
  ?5 AND NOT EXCEEDS(?4, source_sizes, ?3), ?3,
  ifnull(ROWS_TO_REACH(PIECE_BYTES, source_sizes, $MAX_BATCH_JOBS), $MAX_BATCH_JOBS)
))

-- name: merge
INSERT INTO merge_members
VALUES (?2, ?1, iif(EXCEEDS(?4, source_sizes, ?3), NULL, NOT EXCEEDS(PIECE_BYTES, target_sizes, ?3)))

-- name: clear
INSERT INTO clear_members
VALUES (?1, iif(EXCEEDS(?4, source_sizes, ?3), ifnull(ROWS_TO_REACH(PIECE_BYTES, source_sizes, ?2), ?2), NULL))

-- name: cleared
SELECT key, flag FROM reply

-- name: keys
-- The first ?3 keys after ?2 that start with ?1. No UTF-8 holds the byte FF.
WITH RECURSIVE found (name) AS (
  SELECT min(key) FROM $members WHERE key >= max(?1, ?2 || char(0)) AND key < ?1 || x'ff'
  UNION ALL SELECT (SELECT min(key) FROM $members WHERE key > name AND key < ?1 || x'ff')
  FROM found WHERE name IS NOT NULL LIMIT ?3
)
SELECT json_group_array(name) FROM found WHERE name IS NOT NULL

-- name: sizes
SELECT json_group_array((SELECT count(*) FROM $members WHERE key = wanted.value)) FROM json_each(?1) AS wanted

-- name: staged_claims
-- Gives the number of the pipe ?1's staged batch, or NULL if it has none, and the batch as JSON: [[id, members], ...].
SELECT max(staged.number), '[' || group_concat('[' || json_quote(listed.value) || ',' || ifnull(members, '[]') || ']') || ']'
FROM $staged AS staged CROSS JOIN json_each(batch) AS listed
LEFT JOIN $pipe_claims AS claim ON pipe = ?1 AND claim.id = listed.value
WHERE kind = 'pipe' AND name = ?1

-- name: claim_sizes
-- The size of each claim of the pipe ?1, from the id ?2 on. Its members are stored in hex, at two characters a byte.
SELECT octet_length(members) / 2 AS size FROM $pipe_claims WHERE pipe = ?1 AND id >= ?2 ORDER BY id

-- name: claims
-- Gives up to ?3 claims of the pipe ?1, from the id ?2 on, as JSON: [[id, number, job, members], ...]. The members are
-- null unless ?4 is true. With their members, the claims end where they fill a piece.
SELECT json_group_array(json_array(id, number, job, json(members))) FROM (
  SELECT id, number, job, iif(?4, members, NULL) AS members FROM $pipe_claims WHERE pipe = ?1 AND id >= ?2 ORDER BY id
  LIMIT iif(?4, ifnull(ROWS_TO_REACH(PIECE_BYTES, claim_sizes, ?3), ?3), ?3)
)

-- name: forget_claims
-- Deletes one piece of the claims of the pipe ?1: at most ?3 of them, from the id ?2 on.
DELETE FROM $pipe_claims WHERE rowid IN (
  SELECT rowid FROM $pipe_claims WHERE pipe = ?1 AND id >= ?2 ORDER BY id
  LIMIT ifnull(ROWS_TO_REACH(PIECE_BYTES, claim_sizes, ?3), ?3)
)
