-- The stored format of what workers tell about themselves.

CREATE TABLE IF NOT EXISTS $ledgers (
  ledger TEXT,
  name TEXT,
  numbers TEXT NOT NULL,  -- a JSON array
  expires INTEGER NOT NULL,
  PRIMARY KEY (ledger, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $ledgers_by_expiry ON $ledgers (expires);
