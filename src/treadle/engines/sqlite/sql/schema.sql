-- The stored format. Released files fix the names of these tables and columns. Times are in microseconds.
-- `../states.py` has the values of the `state` columns, and `../migrations.py` lists the files with the other tables.

-- One row. `last_key` is the highest job key so far, and `last_turn` the highest turn of a lane. `clock_offset` is how
-- far tests have moved the clock. `bell` is a counter that idle workers poll to learn of new work.
CREATE TABLE IF NOT EXISTS $meta (
  only INTEGER PRIMARY KEY CHECK (only = 1),
  last_key INTEGER NOT NULL DEFAULT 0,
  last_turn INTEGER NOT NULL DEFAULT 0,
  clock_offset INTEGER NOT NULL DEFAULT 0,
  bell INTEGER NOT NULL DEFAULT 0  -- goes up whenever idle workers should look
);
INSERT OR IGNORE INTO $meta (only) VALUES (1);

-- A line is one task's jobs in one queue.
CREATE TABLE IF NOT EXISTS $lines (
  line INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  queue TEXT NOT NULL,
  task TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS $lines_by_queue ON $lines (queue);

-- The number and size of each line's jobs in each state. Processing jobs, which are few, are tallied as pending, so a
-- claim updates no tally.
CREATE TABLE IF NOT EXISTS $tallies (
  state INTEGER,
  line INTEGER,
  jobs INTEGER NOT NULL,
  bytes INTEGER NOT NULL,
  PRIMARY KEY (state, line)
) WITHOUT ROWID;

-- `uniq` is a job's unique name, and `alias` is its custom id. `parents` is a JSON array of the keys that it depends
-- on, and `cause` is as in `Details`.
CREATE TABLE IF NOT EXISTS $jobs (
  key INTEGER PRIMARY KEY,
  line INTEGER NOT NULL,
  state INTEGER NOT NULL,
  priority INTEGER NOT NULL,
  bytes INTEGER NOT NULL,  -- of its body and result
  session INTEGER,         -- while processing
  since INTEGER,           -- when it was claimed, or when it finished
  timer INTEGER,           -- when it is due, expires or may be pruned
  special INTEGER,         -- set if a change of its state can concern other rows
  lane TEXT,
  uniq TEXT,
  alias TEXT,
  due INTEGER,
  expires INTEGER,
  parents TEXT,
  cause INTEGER,
  history TEXT,
  progress TEXT,
  result BLOB
);
-- With the states in this order, a plain job's entry moves only a short way.
CREATE INDEX IF NOT EXISTS $jobs_by_rank ON $jobs (state DESC, line, priority DESC);
-- Jobs of priority 0 are already in arrival order in the index above, so they need no second one.
CREATE INDEX IF NOT EXISTS $jobs_by_age ON $jobs (state DESC, line) WHERE priority <> 0;
CREATE INDEX IF NOT EXISTS $jobs_by_lane ON $jobs (line, lane, priority DESC) WHERE state = $PENDING_IN_LANE;
CREATE INDEX IF NOT EXISTS $jobs_by_timer ON $jobs (timer) WHERE timer IS NOT NULL;
CREATE INDEX IF NOT EXISTS $jobs_by_uniq ON $jobs (uniq, state) WHERE uniq IS NOT NULL;
CREATE INDEX IF NOT EXISTS $jobs_by_end ON $jobs (since) WHERE state = $COMPLETED OR state = $CANCELLED;
CREATE UNIQUE INDEX IF NOT EXISTS $jobs_by_alias ON $jobs (alias) WHERE alias IS NOT NULL;

-- Bodies are kept apart from the jobs, so that a change of state never copies a body.
CREATE TABLE IF NOT EXISTS $bodies (key INTEGER PRIMARY KEY, body BLOB NOT NULL);

-- A session is one worker process, and `expires` is the end of its lease.
CREATE TABLE IF NOT EXISTS $sessions (
  session INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  expires INTEGER NOT NULL,
  synced INTEGER NOT NULL DEFAULT 0,  -- whether the worker knows which jobs it holds
  profile TEXT NOT NULL DEFAULT ''
);

CREATE TABLE IF NOT EXISTS $paused (queue TEXT PRIMARY KEY) WITHOUT ROWID;

-- Each lane that has pending jobs. Lanes are served in rotation, and `turn` is a lane's position in that rotation. A
-- lane that waits for a quota is skipped: `parked` names the quota, and `timer` is when its rate allows a start.
CREATE TABLE IF NOT EXISTS $lanes (
  line INTEGER,
  lane TEXT,
  priority INTEGER NOT NULL,  -- of its first job
  turn INTEGER NOT NULL,      -- drawn like a job's key, so the two compare
  parked TEXT,
  timer INTEGER,
  PRIMARY KEY (line, lane)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $lanes_by_turn ON $lanes (line, priority DESC, turn) WHERE parked IS NULL;
CREATE INDEX IF NOT EXISTS $lanes_by_quota ON $lanes (parked) WHERE parked IS NOT NULL;
CREATE INDEX IF NOT EXISTS $lanes_by_timer ON $lanes (timer) WHERE timer IS NOT NULL;

-- A hold is one running job's share of a quota. It belongs to the session, so a cancelled job keeps its quotas until it
-- has really stopped.
CREATE TABLE IF NOT EXISTS $holds (
  session INTEGER, key INTEGER, quota TEXT, PRIMARY KEY (session, key, quota)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $holds_by_quota ON $holds (quota);

-- The recent starts under each quota, numbered without gaps. A start counts against the quota's rate until the time
-- `until`.
CREATE TABLE IF NOT EXISTS $starts (
  quota TEXT, number INTEGER, until INTEGER NOT NULL, PRIMARY KEY (quota, number)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $starts_by_end ON $starts (until);

-- The job that the rest of an ordered lane waits for.
CREATE TABLE IF NOT EXISTS $heads (key INTEGER PRIMARY KEY, quota TEXT NOT NULL UNIQUE);

-- Dependencies. `child` waits for `parent`, and `met` is set once the parent's success has been applied to the child.
CREATE TABLE IF NOT EXISTS $edges (
  parent INTEGER, child INTEGER, met INTEGER NOT NULL, PRIMARY KEY (parent, child)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS $edges_by_child ON $edges (child, met);

-- The parents whose change of state has yet to be applied to all their dependants. `told` is the key of the last
-- dependant that has been done.
CREATE TABLE IF NOT EXISTS $chores (parent INTEGER PRIMARY KEY, told INTEGER NOT NULL);

-- The saved results of each job's steps.
CREATE TABLE IF NOT EXISTS $steps (key INTEGER, name TEXT, value BLOB NOT NULL, UNIQUE (key, name));

CREATE TABLE IF NOT EXISTS $schedules (name TEXT PRIMARY KEY, text TEXT NOT NULL, due INTEGER NOT NULL, last_job INTEGER);
CREATE INDEX IF NOT EXISTS $schedules_by_due ON $schedules (due, name);
