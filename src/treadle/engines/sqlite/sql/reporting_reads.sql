-- Named queries on what workers tell about themselves. Each gives one row.

-- name: ledger
SELECT now, (SELECT json_group_object(name, json(numbers)) FROM $ledgers WHERE ledger = ?1) FROM clock
