-- The stored format of shared state. Times are microseconds on the namespace's clock.

CREATE TABLE IF NOT EXISTS $entries (
  space INTEGER NOT NULL,  -- 0 for users, 1 for Treadle's own
  key TEXT NOT NULL,
  expires INTEGER,
  value BLOB NOT NULL,
  UNIQUE (space, key)
);
CREATE INDEX IF NOT EXISTS $entries_by_end ON $entries (expires) WHERE expires IS NOT NULL;
