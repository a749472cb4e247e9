-- Format 2: tags, output, children, kept unique names, paused lanes and groups of failures.

-- These are the fields of `Details` with the same names. `tags` and `awaits` are JSON arrays.
ALTER TABLE $jobs ADD COLUMN tags TEXT;
ALTER TABLE $jobs ADD COLUMN awaits TEXT;
ALTER TABLE $jobs ADD COLUMN caller INTEGER;
ALTER TABLE $jobs ADD COLUMN tolerant INTEGER;
ALTER TABLE $jobs ADD COLUMN unique_for INTEGER;
ALTER TABLE $jobs ADD COLUMN output_bytes INTEGER;

-- Each tag of each job, with the job's state. As in the tallies, a processing job counts as pending.
CREATE TABLE $tagged (key INTEGER, tag TEXT, state INTEGER NOT NULL, PRIMARY KEY (key, tag)) WITHOUT ROWID;
CREATE INDEX $tagged_by_state ON $tagged (tag, state);
CREATE INDEX $lines_by_task ON $lines (task);

-- Each `OutputBlock` of each job.
CREATE TABLE $output (key INTEGER, position INTEGER, data BLOB NOT NULL, UNIQUE (key, position));

-- Each `KeptName`.
CREATE TABLE $kept_names (name TEXT PRIMARY KEY, key INTEGER NOT NULL, until INTEGER NOT NULL);
CREATE INDEX $kept_names_by_end ON $kept_names (until);

-- Each paused lane. `until` is NULL if the pause lasts until the lane is resumed.
CREATE TABLE $paused_lanes (lane TEXT PRIMARY KEY, until INTEGER) WITHOUT ROWID;
CREATE INDEX $paused_lanes_by_end ON $paused_lanes (until) WHERE until IS NOT NULL;

-- The groups of failed jobs, and each job's group and the time at which it failed.
CREATE TABLE $failure_groups (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, jobs INTEGER NOT NULL);
CREATE TABLE $failures (key INTEGER PRIMARY KEY, number INTEGER NOT NULL, time INTEGER NOT NULL);
CREATE INDEX $failures_by_group ON $failures (number, time);
