-- The stored format of shared state. Times are microseconds on the namespace's clock.

CREATE TABLE IF NOT EXISTS $entries (
  space INTEGER NOT NULL,  -- the space's position in SPACES: 0 for users' keys, and 1 for Treadle's own
  key TEXT NOT NULL,
  expires INTEGER,
  value BLOB,  -- NULL if it is large
  PRIMARY KEY (space, key)
) WITHOUT ROWID;
-- Large values have a table of their own, because a search of the table above reads the whole of each row that it passes.
CREATE TABLE IF NOT EXISTS $large_values (space INTEGER NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (space, key));
CREATE INDEX IF NOT EXISTS $entries_by_end ON $entries (expires) WHERE expires IS NOT NULL;

CREATE TABLE IF NOT EXISTS $items (
  queue TEXT,
  item BLOB,
  priority NUMERIC NOT NULL,
  PRIMARY KEY (queue, item)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $items_by_rank ON $items (queue, priority, item);

CREATE TABLE IF NOT EXISTS $pipes (identity TEXT PRIMARY KEY, settings TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS $members (key TEXT, member BLOB, PRIMARY KEY (key, member)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS $pipe_claims (
  pipe TEXT NOT NULL,
  id TEXT NOT NULL,
  number INTEGER NOT NULL,
  job INTEGER,
  members TEXT NOT NULL,  -- JSON, in hex
  UNIQUE (pipe, id)
);

-- A batch on its way from a priority queue or a pipe to the jobs. Its number is above the source's fence.
CREATE TABLE IF NOT EXISTS $staged (
  kind TEXT NOT NULL,
  name TEXT NOT NULL,
  number INTEGER NOT NULL,
  batch TEXT,  -- JSON; NULL once its jobs are stored
  UNIQUE (kind, name)
);

-- The last batch that each source has inserted, and its first job.
CREATE TABLE IF NOT EXISTS $fences (source TEXT PRIMARY KEY, number INTEGER NOT NULL, key INTEGER NOT NULL) WITHOUT ROWID;
