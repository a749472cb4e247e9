-- Named statements on counters, maps, locks and logs. A query gives one row. `bounds.py` explains ROWS_TO_REACH.

-- name: counters
-- Gives the time, and the first ?3 rows of the table ?1 from the name ?2 on, as a JSON object.
SELECT now, (
  SELECT json_group_object(name, json(numbers))
  FROM (SELECT name, numbers FROM $ledgers WHERE ledger = ?1 AND name >= ?2 ORDER BY name LIMIT ?3)
)
FROM clock

-- name: map_entries
-- Gives the time, and the unexpired entries of the map with the prefix ?1, as JSON. ?2 is one entry's key, or NULL.
SELECT now, (
  SELECT json_group_array(json_array(substr(name, length(?1) + 1), text, posted, json(orders))) FROM $roster
  WHERE name BETWEEN ?1 || ifnull(?2, '') AND ?1 || ifnull(?2, char(0x10FFFF))
    AND instr(name, char(10)) = length(?1) AND ifnull(expires, now) >= now
)
FROM clock

-- name: set_map_fields
-- Merges the JSON object ?2 into the fields of the entry with the prefixed key ?1. It never creates an entry.
UPDATE $roster SET orders = json_patch(orders, ?2) WHERE name = ?1

-- name: delete_map_entry
-- Deletes the entry with the prefixed key ?1, and its fields.
DELETE FROM $roster WHERE name = ?1

-- name: acquire_lock
-- Gives the lock ?1 to the session ?2, unless a session with a live lease holds it.
INSERT INTO $leaders VALUES (?1, ?2)
ON CONFLICT DO UPDATE SET session = excluded.session
WHERE NOT EXISTS (SELECT 1 FROM $sessions AS live, clock WHERE live.name = $leaders.session AND expires >= now)

-- name: lock_holder
-- Gives the session that holds the lock ?1, and the time left on its lease.
SELECT locks.session, ifnull(expires - now, 0)
FROM clock, $leaders AS locks LEFT JOIN $sessions AS sessions ON sessions.name = locks.session
WHERE locks.name = ?1

-- name: chunks
-- Takes a JSON object of logs and the positions to read after. Gives the time, and a page of [log, position, text].
-- The page is chosen by sizes alone, so no text is loaded beyond the bound. The indexes give each log's chunks in order.
WITH candidates (log, position, size) AS (
  SELECT name, leaf, octet_length(lines) FROM clock, json_each(?1)
  CROSS JOIN $journals ON name = key AND expires >= now
  CROSS JOIN $leaves INDEXED BY $leaves_by_journal ON journal = name AND leaf > value
  UNION ALL
  SELECT 'events', position, octet_length(notices) FROM $feed WHERE position > ?1 ->> 'events'
  LIMIT $MAX_BATCH_JOBS
)
SELECT (SELECT now FROM clock), json_group_array(json_array(log, page.position, ifnull(notices, lines)) ORDER BY page.position)
FROM (SELECT log, position, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM candidates) AS page
LEFT JOIN $leaves ON log <> 'events' AND leaf = page.position
LEFT JOIN $feed AS events ON log = 'events' AND events.position = page.position
WHERE bytes_before < PIECE_BYTES

-- name: log_sizes
SELECT ifnull((SELECT bytes FROM $journals WHERE name = wanted.value), 0) AS size FROM json_each(?1) AS wanted

-- name: logs_in_one_piece
-- Takes a JSON array of ?2 logs. Gives how many of them one call may delete.
SELECT ifnull(ROWS_TO_REACH(PIECE_BYTES, log_sizes, ?2), ?2)

-- name: listened
-- Gives the answer that the procedure `listen` has left.
SELECT key, flag FROM reply
