-- The stored format. `$name` stands for the namespace's table of that name.
-- States: 0 scheduled, 1 waiting, 2 pending, 3 processing, 4 completed, 5 failed, 6 cancelled.

CREATE TABLE IF NOT EXISTS $meta (
  only INTEGER PRIMARY KEY CHECK (only = 1),
  last_key INTEGER NOT NULL DEFAULT 0,
  clock_offset INTEGER NOT NULL DEFAULT 0,
  bell INTEGER NOT NULL DEFAULT 0  -- goes up whenever idle workers should look
);
INSERT OR IGNORE INTO $meta (only) VALUES (1);

CREATE TABLE IF NOT EXISTS $lines (
  line INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  queue TEXT NOT NULL,
  task TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS $lines_by_queue ON $lines (queue);

CREATE TABLE IF NOT EXISTS $tallies (
  state INTEGER,
  line INTEGER,
  jobs INTEGER NOT NULL,
  bytes INTEGER NOT NULL,
  PRIMARY KEY (state, line)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS $jobs (
  key INTEGER PRIMARY KEY,
  line INTEGER NOT NULL,
  state INTEGER NOT NULL,
  priority INTEGER NOT NULL,
  bytes INTEGER NOT NULL,  -- of its body and result
  session INTEGER,         -- while processing
  since INTEGER,           -- when it was claimed, or when it finished
  due INTEGER,
  alias TEXT,
  history TEXT,
  progress TEXT,
  result BLOB
);
CREATE INDEX IF NOT EXISTS $jobs_by_rank ON $jobs (state, line, priority DESC);
-- Jobs of priority 0 are already in arrival order in the index above, so they need no second one.
CREATE INDEX IF NOT EXISTS $jobs_by_age ON $jobs (state, line) WHERE priority <> 0;
CREATE INDEX IF NOT EXISTS $jobs_by_due ON $jobs (due) WHERE state = 0;
CREATE INDEX IF NOT EXISTS $jobs_by_end ON $jobs (since) WHERE state = 4 OR state = 6;
CREATE UNIQUE INDEX IF NOT EXISTS $jobs_by_alias ON $jobs (alias) WHERE alias IS NOT NULL;

-- Apart from the jobs, so that a change of state never copies a body.
CREATE TABLE IF NOT EXISTS $bodies (key INTEGER PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE IF NOT EXISTS $sessions (
  session INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  expires INTEGER NOT NULL,
  synced INTEGER NOT NULL DEFAULT 0,  -- whether the worker knows which jobs it holds
  profile TEXT NOT NULL DEFAULT ''
);

CREATE TABLE IF NOT EXISTS $paused (queue TEXT PRIMARY KEY) WITHOUT ROWID;
