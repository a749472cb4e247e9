-- Writing what workers tell about themselves.

-- additions: [[ledger, row, numbers, keep], ...].
PROCEDURE add_to_ledgers (additions) BEGIN
  DELETE FROM $ledgers
  WHERE (ledger, name) IN (SELECT ledger, name FROM $ledgers WHERE expires < (SELECT now FROM clock) LIMIT 500);
  INSERT INTO $ledgers
  SELECT value ->> 0, value ->> 1, value -> 2, now + (value ->> 3) FROM json_each(NEW.additions), clock WHERE true
  ON CONFLICT DO UPDATE SET
    numbers = (SELECT json_group_array(value + (excluded.numbers ->> key)) FROM json_each(numbers)),
    expires = excluded.expires;
END;
