-- Named queries on what workers tell about themselves. Each gives one row. `bounds.py` explains ROWS_TO_REACH.

-- name: ledger
-- The first ?3 rows from the name ?2 on.
SELECT now, (
  SELECT json_group_object(name, json(numbers))
  FROM (SELECT name, numbers FROM $ledgers WHERE ledger = ?1 AND name >= ?2 ORDER BY name LIMIT ?3)
)
FROM clock

-- name: orders
SELECT orders FROM $roster WHERE name = ?1

-- name: postings
SELECT now, (SELECT json_group_array(json_array(name, posted, text)) FROM $roster WHERE ifnull(expires, now) >= now)
FROM clock

-- name: leader
SELECT leaders.session, ifnull(expires - now, 0)
FROM clock, $leaders AS leaders LEFT JOIN $sessions AS sessions ON sessions.name = leaders.session
WHERE leaders.name = ?1

-- name: journal
SELECT now, (
  SELECT group_concat(lines, '' ORDER BY leaf) FROM $journals CROSS JOIN $leaves ON journal = name
  WHERE name = ?1 AND expires >= now
)
FROM clock

-- name: existing
SELECT json_group_array(name) FROM json_each(?1) CROSS JOIN $journals ON name = value

-- name: journal_sizes
SELECT ifnull((SELECT bytes FROM $journals WHERE name = wanted.value), 0) AS size FROM json_each(?1) AS wanted

-- name: fitting_journals
SELECT ifnull(ROWS_TO_REACH(PIECE_BYTES, journal_sizes, ?2), ?2)

-- name: listened
SELECT key, flag FROM reply

-- name: feed
SELECT
  ifnull(min(position - octet_length(notices)), ?1), ifnull(max(position), ?1),
  ifnull(group_concat(notices, ',' ORDER BY position), '')
FROM $feed WHERE position > ?1 AND position <= (SELECT min(position) FROM $feed WHERE position > ?1) + 262144
