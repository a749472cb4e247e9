-- Named statements on priority queues and pipes. In stored JSON, blobs are hex.
-- `bounds.py` explains ROWS_TO_REACH and EXCEEDS, and `batches.py` the spans that say where each value is in a joined blob.
-- In a queue's statements, ?1 is its name. `{order}` is ASC or DESC.

-- name: taken
-- Gives the number that the last procedure left in `reply`, and then what it left in `taken`: the sizes as JSON, and the
-- values joined.
SELECT (SELECT key FROM reply), json_group_array(length(item)), CAST(group_concat(item, '') AS BLOB) FROM taken

-- name: counted
-- Gives the number that the last procedure left in `reply`.
SELECT key FROM reply

-- name: staged_items
-- Gives the number and the JSON of the queue's staged batch, or no row.
SELECT number, batch FROM $staged WHERE kind = 'queue' AND name = ?1 AND batch IS NOT NULL

-- name: queue_names
-- Gives, as JSON, the first ?2 names after ?1. It hops from one queue to the next in the index, so it reads no items.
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
-- Adds the items that are new. ?2 is JSON: [[span, priority], ...]. ?3 is the items joined.
INSERT OR IGNORE INTO $items
SELECT ?1, ifnull(substr(?3, (value ->> 0 >> $SPAN_BITS) + 1, value ->> 0 & $SPAN_MASK), x''), value ->> 1 FROM json_each(?2)

-- name: item_sizes
-- The size of each item, in the order in which they would be popped.
SELECT length(item) AS size FROM $items WHERE queue = ?1 ORDER BY priority {order}, item {order}

-- name: pop
-- Pops one piece of at most ?2 items into `taken`. ?3 is true for the highest priority first.
INSERT INTO pop_items VALUES (?1, ifnull(ROWS_TO_REACH(PIECE_BYTES, item_sizes, ?2), ?2), ?3)

-- name: page_sizes
-- The size of each item that `peek` might give.
SELECT length(item) AS size FROM (
  SELECT item FROM $items WHERE queue = ?1 {after} ORDER BY priority {order}, item {order} LIMIT ?3 OFFSET ?2
)

-- name: peek
-- Reads one piece of at most ?3 items, from the offset ?2. `after` is empty, or starts after the item ?4 with the
-- priority ?5. Gives the priorities as JSON, the sizes as JSON, and the items joined.
SELECT json_group_array(priority), json_group_array(length(item)), CAST(group_concat(item, '') AS BLOB) FROM (
  SELECT item, priority FROM $items WHERE queue = ?1 {after} ORDER BY priority {order}, item {order}
  LIMIT iif(?3 = 1, 1, ifnull(ROWS_TO_REACH(PIECE_BYTES, page_sizes, ?3), ?3)) OFFSET ?2
)

-- name: count
-- Gives the number of items whose priority is from ?2 to ?3.
SELECT count(*) FROM $items WHERE queue = ?1 AND priority BETWEEN ?2 AND ?3

-- name: unstage_items
-- Clears the queue's staged batch, if its number is ?2.
UPDATE $staged SET batch = NULL WHERE kind = 'queue' AND name = ?1 AND number = ?2

-- name: pipe_settings
-- Gives every pipe's settings, as a JSON array of texts.
SELECT json_group_array(settings) FROM $pipes

-- name: member_sizes
-- The size of each member that `members` might give.
SELECT length(member) AS size
FROM json_each(?1) AS wanted CROSS JOIN $members AS held
ON held.key = wanted.value AND member > iif(wanted.key = 0, ?2, '')

-- name: members
-- Reads up to ?3 members, and about ?4 bytes, from the keys in the JSON array ?1. In the first key it starts after the
-- member ?2, or at the start if ?2 is text, which sorts before every blob. Gives the position in ?1 of each member's key
-- as JSON, the sizes as JSON, and the members joined.
SELECT json_group_array(position), json_group_array(length(member)), CAST(group_concat(member, '') AS BLOB) FROM (
  SELECT wanted.key AS position, member FROM json_each(?1) AS wanted CROSS JOIN $members AS held
  ON held.key = wanted.value AND member > iif(wanted.key = 0, ?2, '')
  LIMIT ifnull(ROWS_TO_REACH(?4, member_sizes, ?3), ?3)
)

-- name: source_sizes
-- The size of each member of the keys in the JSON array ?1.
SELECT length(member) AS size FROM json_each(?1) AS wanted CROSS JOIN $members AS held ON held.key = wanted.value

-- name: target_sizes
-- The size of each member of the key ?2.
SELECT length(member) AS size FROM $members WHERE key = ?2

-- name: move
-- Moves members from the one key in ?1 to the key ?2. It moves all of them if ?5 is true and they are within ?3 members
-- and ?4 bytes, and otherwise one piece.
INSERT INTO move_members VALUES (?1 ->> 0, ?2, iif(
  ?5 AND NOT EXCEEDS(?4, source_sizes, ?3), ?3,
  ifnull(ROWS_TO_REACH(PIECE_BYTES, source_sizes, $MAX_BATCH_JOBS), $MAX_BATCH_JOBS)
))

-- name: merge
-- Copies the members of the keys in the JSON array ?1 to the key ?2, if they are within ?3 members and ?4 bytes. It also
-- lists the target's members in `taken`, unless it held more than ?3 members or a piece's bytes before.
INSERT INTO merge_members
VALUES (?2, ?1, iif(EXCEEDS(?4, source_sizes, ?3), NULL, NOT EXCEEDS(PIECE_BYTES, target_sizes, ?3)))

-- name: clear
-- Deletes the members of the keys in the JSON array ?1. It deletes all of them if they are within ?3 members and ?4
-- bytes, and otherwise one piece of at most ?2 members.
INSERT INTO clear_members
VALUES (?1, iif(EXCEEDS(?4, source_sizes, ?3), ifnull(ROWS_TO_REACH(PIECE_BYTES, source_sizes, ?2), ?2), NULL))

-- name: cleared
-- Gives whether the last `clear` found any members, and whether more may be left.
SELECT key, flag FROM reply

-- name: keys
-- Gives, as JSON, the first ?3 keys after ?2 that start with ?1. No UTF-8 holds the byte FF, so it ends the range.
WITH RECURSIVE found (name) AS (
  SELECT min(key) FROM $members WHERE key >= max(?1, ?2 || char(0)) AND key < ?1 || x'ff'
  UNION ALL SELECT (SELECT min(key) FROM $members WHERE key > name AND key < ?1 || x'ff')
  FROM found WHERE name IS NOT NULL LIMIT ?3
)
SELECT json_group_array(name) FROM found WHERE name IS NOT NULL

-- name: sizes
-- Gives, as JSON, the number of members of each key in the JSON array ?1.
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
