-- Named statements on keys and values. Unless a comment says otherwise, ?1 is the space and ?2 is a key.
-- Lifetimes are milliseconds, and with NULL a key never expires.
-- `bounds.py` explains ROWS_TO_REACH, and `batches.py` the spans that say where each value is in a joined blob.
-- Only large values count towards the bound on bytes, so a statement measures nothing if its space has none.

-- name: get
-- Gives the key's value, or no row.
SELECT value FROM live_entries WHERE space = ?1 AND key = ?2

-- name: set
-- Gives the key the value ?3 and the lifetime ?4.
INSERT INTO put_entry VALUES (?1, ?2, ?3, ?4)

-- name: sizes
-- The size of the value of each key in the JSON array ?2, or 0 if it is not large.
SELECT ifnull((SELECT length(value) FROM $large_values WHERE space = ?1 AND key = wanted.value), 0) AS size
FROM json_each(?2) AS wanted

-- name: fitting
-- Gives how many of the keys in the JSON array ?2 make one piece. ?3 is the number of keys.
SELECT iif(EXISTS (SELECT 1 FROM $large_values WHERE space = ?1), ifnull(ROWS_TO_REACH(PIECE_BYTES, sizes, ?3), ?3), ?3)

-- name: read
-- Reads one piece of the keys in the JSON array ?2. ?3 is the number of keys.
-- Gives the values' sizes as JSON, with 0 for a missing key, and the values joined.
SELECT json_group_array(ifnull(length(value), 0)), CAST(group_concat(value, '') AS BLOB) FROM (
  SELECT (SELECT value FROM live_entries WHERE space = ?1 AND key = wanted.value) AS value FROM json_each(?2) AS wanted
  LIMIT iif(EXISTS (SELECT 1 FROM $large_values WHERE space = ?1), ifnull(ROWS_TO_REACH(PIECE_BYTES, sizes, ?3), ?3), ?3)
)

-- name: write
-- Sets many keys. ?2 is JSON: [[key, span, lifetime], ...]. ?3 is the values joined.
INSERT INTO put_entry
SELECT ?1, value ->> 0, substr(?3, (value ->> 1 >> $SPAN_BITS) + 1, value ->> 1 & $SPAN_MASK), value ->> 2 FROM json_each(?2)

-- name: lifetimes
-- Gives, as JSON, the lifetime that is left to each key in the JSON array ?2, or FOREVER or MISSING.
SELECT json_group_array(ifnull(
  (
    SELECT ifnull((expires - now + $CLOCK_ROUNDING) / $MILLISECOND, $FOREVER) FROM live_entries
    WHERE space = ?1 AND key = wanted.value
  ),
  $MISSING
))
FROM clock, json_each(?2) AS wanted

-- name: expire
-- Gives the key the lifetime ?3. It changes no row if the key is missing or has expired.
UPDATE $entries SET expires = (SELECT now FROM clock) + ?3 * $MILLISECOND
WHERE space = ?1 AND key = ?2 AND (expires IS NULL OR expires > (SELECT now FROM clock))

-- name: delete
-- Deletes the key. It changes no row if the key is missing or has expired.
DELETE FROM $entries WHERE space = ?1 AND key = ?2 AND (expires IS NULL OR expires > (SELECT now FROM clock))

-- name: delete_many
-- Does the same as `delete` for each key in the JSON array ?2.
DELETE FROM $entries
WHERE space = ?1 AND key IN (SELECT value FROM json_each(?2)) AND (expires IS NULL OR expires > (SELECT now FROM clock))

-- name: counted
-- Gives the number that the last procedure left in `reply`, or no row. It takes nothing.
SELECT key FROM reply

-- name: scan
-- Gives, as JSON, the first ?4 keys after ?3 that start with ?2. No UTF-8 holds the byte FF, so it ends the range.
-- Without `+ 0`, SQLite would compile the statement again at every run, to plan for the value of ?1.
SELECT json_group_array(key) FROM (
  SELECT key FROM live_entries
  WHERE space = ?1 + 0 AND key >= max(?2, ?3 || char(0)) AND key < ?2 || x'ff' ORDER BY key LIMIT ?4
)

-- name: size
-- Gives the number of keys in the space that have not expired.
SELECT (SELECT count(*) FROM $entries WHERE space = ?1) - (
  SELECT count(*) FROM $entries INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock) AND space = ?1
)

-- name: expired_sizes
-- The size of each expired value in any space, or 0 if it is not large. It takes nothing.
SELECT ifnull((SELECT length(value) FROM $large_values WHERE space = entry.space AND key = entry.key), 0) AS size
FROM $entries AS entry INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock)

-- name: sweep
-- Deletes one piece of the expired keys of all spaces, which is at most ?1 keys. It lists the spaces because, with
-- `(space, key) IN`, SQLite would read the whole table. The `+` makes it search by key, and not by expiry.
DELETE FROM $entries
WHERE space IN ($EVERY_SPACE) AND +expires <= (SELECT now FROM clock) AND key IN (
  SELECT key FROM $entries INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock)
  LIMIT ifnull(ROWS_TO_REACH(PIECE_BYTES, expired_sizes, ?1), ?1)
)
