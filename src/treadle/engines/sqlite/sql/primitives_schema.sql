-- The stored format of counters, maps, locks and logs. Released stores fix the names of these tables and columns.

-- Counters. `ledger` is the table, and `name` is the row.
CREATE TABLE IF NOT EXISTS $ledgers (
  ledger TEXT,
  name TEXT,
  numbers TEXT NOT NULL,  -- a JSON array
  expires INTEGER NOT NULL,
  PRIMARY KEY (ledger, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $ledgers_by_expiry ON $ledgers (expires);

-- Maps. `name` is the map's prefix and the key, `text` the value, `posted` when it was put, and `orders` the fields.
CREATE TABLE IF NOT EXISTS $roster (
  name TEXT PRIMARY KEY,
  posted INTEGER NOT NULL,
  expires INTEGER,
  orders TEXT NOT NULL DEFAULT '{}',
  text TEXT NOT NULL
);
-- Locks.
CREATE TABLE IF NOT EXISTS $leaders (name TEXT PRIMARY KEY, session TEXT NOT NULL) WITHOUT ROWID;

-- Logs, their chunks (`leaf` is the position and `lines` the text), and the total size of the logs that expire.
CREATE TABLE IF NOT EXISTS $journals (name TEXT PRIMARY KEY, bytes INTEGER NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $journals_by_expiry ON $journals (expires);
CREATE TABLE IF NOT EXISTS $leaves (leaf INTEGER PRIMARY KEY, journal TEXT NOT NULL, lines TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS $leaves_by_journal ON $leaves (journal);
CREATE TABLE IF NOT EXISTS $journals_size (only INTEGER PRIMARY KEY CHECK (only = 1), bytes INTEGER NOT NULL);
INSERT OR IGNORE INTO $journals_size VALUES (1, 0);

-- The log of events: its listeners' leases, and its chunks by the position at which each ends.
CREATE TABLE IF NOT EXISTS $listeners (name TEXT PRIMARY KEY, expires INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS $feed (position INTEGER PRIMARY KEY, notices TEXT NOT NULL);
