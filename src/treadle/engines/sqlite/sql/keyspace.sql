-- Named statements on keys and values. ?1 is the space. Lifetimes are milliseconds.
-- `bounds.py` explains ROWS_TO_REACH, and `batches.py` the spans that say where each value is in a joined blob.
-- Only large values count towards the bound on bytes, so a statement measures nothing if its space has none.

-- name: get
SELECT value FROM live_entries WHERE space = ?1 AND key = ?2

-- name: set
INSERT INTO put_entry VALUES (?1, ?2, ?3, ?4)

-- name: sizes
-- Values that are not in the table of large ones are too small to count.
SELECT ifnull((SELECT length(value) FROM $large_values WHERE space = ?1 AND key = wanted.value), 0) AS size
FROM json_each(?2) AS wanted

-- name: fitting
SELECT iif(EXISTS (SELECT 1 FROM $large_values WHERE space = ?1), ifnull(ROWS_TO_REACH(PIECE_BYTES, sizes, ?3), ?3), ?3)

-- name: read
-- Gives the values' sizes, with 0 for a missing key, and the values joined. ?3 is the number of keys.
SELECT json_group_array(ifnull(length(value), 0)), CAST(group_concat(value, '') AS BLOB) FROM (
  SELECT (SELECT value FROM live_entries WHERE space = ?1 AND key = wanted.value) AS value FROM json_each(?2) AS wanted
  LIMIT iif(EXISTS (SELECT 1 FROM $large_values WHERE space = ?1), ifnull(ROWS_TO_REACH(PIECE_BYTES, sizes, ?3), ?3), ?3)
)

-- name: write
-- ?2 is [[key, span, lifetime], ...]. ?3 is the values joined.
INSERT INTO put_entry
SELECT ?1, value ->> 0, substr(?3, (value ->> 1 >> $SPAN_BITS) + 1, value ->> 1 & $SPAN_MASK), value ->> 2 FROM json_each(?2)

-- name: lifetimes
SELECT json_group_array(ifnull(
  (SELECT ifnull((expires - now + $CLOCK_ROUNDING) / 1000, -1) FROM live_entries WHERE space = ?1 AND key = wanted.value), -2
))
FROM clock, json_each(?2) AS wanted

-- name: expire
UPDATE $entries SET expires = (SELECT now FROM clock) + 1000 * ?3
WHERE space = ?1 AND key = ?2 AND (expires IS NULL OR expires > (SELECT now FROM clock))

-- name: delete
DELETE FROM $entries WHERE space = ?1 AND key = ?2 AND (expires IS NULL OR expires > (SELECT now FROM clock))

-- name: counted
SELECT key FROM reply

-- name: scan
-- ?2 is the prefix, and ?3 the last key read. No UTF-8 holds the byte FF.
SELECT json_group_array(key) FROM (
  SELECT key FROM live_entries
  WHERE space = ?1 AND key >= max(?2, ?3 || char(0)) AND key < ?2 || x'ff' ORDER BY key LIMIT ?4
)

-- name: size
SELECT (SELECT count(*) FROM $entries WHERE space = ?1) - (
  SELECT count(*) FROM $entries INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock) AND space = ?1
)

-- name: all_sizes
-- Without `+ 0`, SQLite would compile the statement again at every run, to plan for the value of ?1.
SELECT iif(value IS NULL, (SELECT length(value) FROM $large_values WHERE space = ?1 AND key = entry.key), 0) AS size
FROM $entries AS entry WHERE space = ?1 + 0 ORDER BY key

-- name: clear
INSERT INTO clear_entries
VALUES (?1, iif(EXISTS (SELECT 1 FROM $large_values WHERE space = ?1), ifnull(ROWS_TO_REACH(PIECE_BYTES, all_sizes, ?2), ?2), ?2))

-- name: expired_sizes
SELECT ifnull((SELECT length(value) FROM $large_values WHERE space = entry.space AND key = entry.key), 0) AS size
FROM $entries AS entry INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock)

-- name: sweep
-- With `(space, key) IN`, SQLite would read the whole table.
DELETE FROM $entries
WHERE space IN (0, 1) AND +expires <= (SELECT now FROM clock) AND key IN (
  SELECT key FROM $entries INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock)
  LIMIT ifnull(ROWS_TO_REACH(PIECE_BYTES, expired_sizes, ?1), ?1)
)
