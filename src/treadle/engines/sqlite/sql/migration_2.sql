-- Two tables that format 1 can do without.

-- When a job was stored, if its key is ahead of that. Keys never go back, even after the clock has been set back.
CREATE TABLE IF NOT EXISTS $created (key INTEGER PRIMARY KEY, time INTEGER NOT NULL);

-- Jobs whose steps or output are no longer needed, but are too large to delete in one write.
CREATE TABLE IF NOT EXISTS $discarded_steps (key INTEGER PRIMARY KEY);
