-- Named statements on keys and values. ?1 is the space. Lifetimes are milliseconds. Blobs in JSON are hex.

-- name: get
SELECT value FROM live_entries WHERE space = ?1 AND key = ?2

-- name: set
INSERT INTO put_entry VALUES (?1, ?2, ?3, ?4)

-- name: read
SELECT json_group_array((SELECT hex(value) FROM live_entries WHERE space = ?1 AND key = wanted.value))
FROM json_each(?2) AS wanted

-- name: write
INSERT INTO put_entry SELECT ?1, value ->> 0, unhex(value ->> 1), value ->> 2 FROM json_each(?2)

-- name: lifetimes
SELECT json_group_array(ifnull(
  (SELECT ifnull((expires - now + 999) / 1000, -1) FROM live_entries WHERE space = ?1 AND key = wanted.value), -2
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

-- name: clear
DELETE FROM $entries WHERE space = ?1 AND key IN (SELECT key FROM $entries WHERE space = ?1 LIMIT ?2)

-- name: sweep
-- With `(space, key) IN`, SQLite would read the whole table.
DELETE FROM $entries
WHERE space IN (0, 1) AND +expires <= (SELECT now FROM clock) AND key IN (
  SELECT key FROM $entries INDEXED BY $entries_by_end WHERE expires <= (SELECT now FROM clock) LIMIT ?1
)
