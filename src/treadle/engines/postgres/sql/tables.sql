-- The stored format of jobs. Times are in microseconds, and `../__init__.py` explains the layout.

CREATE TABLE meta (
  format int NOT NULL,
  tallied bigint NOT NULL DEFAULT 0,  -- the last row of `tally_changes` that `tally_totals` includes
  watched_until timestamptz           -- until when somebody wants to hear of jobs that finish
);
INSERT INTO meta VALUES ($FORMAT);

-- The keys of jobs and the turns of lanes, which are compared with each other.
CREATE SEQUENCE keys;
-- It goes up whenever idle workers should look. Those that cannot listen for notifications poll it.
CREATE SEQUENCE bell;

-- The replies to each connection's last few writes, for when a reply is lost. `opened` is when the connection was made,
-- and its tokens count up from a random multiple of TOKEN_ROUND.
CREATE TABLE receipts (
  opened bigint, token bigint, written timestamptz NOT NULL DEFAULT now(), reply bytea, PRIMARY KEY (opened, token)
) $CHURNS;

-- A job that is `in_lane` is pending, but is claimed through its lane. One that is `retained` is completed and past
-- retention, but a dependant may still need its result. No row is `deleted`: that stands for a job that is gone.
CREATE TYPE state AS ENUM (
  'scheduled', 'waiting', 'in_lane', 'pending', 'processing', 'completed', 'retained', 'failed', 'cancelled', 'deleted'
);

CREATE TABLE lines (
  line int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name $NAME NOT NULL UNIQUE,
  queue $NAME NOT NULL,
  task $NAME NOT NULL
);

-- What never changes about a job, unless a debounce replaces its body. Its rank is its priority negated, so that
-- ascending order is running order.
CREATE TABLE jobs (
  key bigint PRIMARY KEY, created bigint NOT NULL, rank bigint NOT NULL, line int NOT NULL, body bytea NOT NULL
) $CHURNS;
ALTER TABLE jobs ALTER body SET STORAGE EXTERNAL;

-- The state of each job that is not processing. `bytes` counts its body, result, history and output.
CREATE TABLE places (
  state state,
  line int,
  rank bigint,
  key bigint,
  bytes int NOT NULL,
  expiring boolean,  -- true if the job could expire while it waits for a worker's slot
  finished bigint,
  lane $NAME,        -- set only while the job is `in_lane`
  result bytea,
  PRIMARY KEY (state, line, rank, key)
) $CHURNS;
ALTER TABLE places ALTER result SET STORAGE EXTERNAL;
-- Jobs of rank 0 are already in order of age in the primary key, so they need no second entry.
CREATE INDEX places_by_age ON places (state, line, key) WHERE rank <> 0;
CREATE INDEX places_by_lane ON places (line, lane, rank, key) WHERE lane IS NOT NULL;

-- The completed and cancelled jobs in the order in which they ended. An index on `places` would take a tenth of the
-- server's time in a drain. So one row stands for the neighbouring jobs that ended together, whose keys lie between
-- `low` and `high`. It is deleted with the last of them.
CREATE TABLE endings (
  finished bigint NOT NULL, low bigint NOT NULL, high bigint NOT NULL, rank bigint NOT NULL, line int NOT NULL, state state NOT NULL
) $CHURNS;
CREATE INDEX endings_in_order ON endings (finished, low);

-- The jobs that are processing, many to a row. A row's keys are all in one block of neighbouring keys, so a job is
-- found by its block, and the arrays fit in a page. `sizes` has the `bytes` that each job had in `places`.
CREATE TABLE claims (
  block bigint NOT NULL,
  rank bigint NOT NULL,
  claimed bigint NOT NULL,
  line int NOT NULL,
  session $NAME NOT NULL,
  keys bigint[] NOT NULL,
  sizes int[] NOT NULL
) $CHURNS;
ALTER TABLE claims ALTER keys SET STORAGE PLAIN, ALTER sizes SET STORAGE PLAIN;
CREATE INDEX claims_by_block ON claims (block);

-- What only some jobs have, as in `Details`. `timer` is when the job is due, expires or may be pruned.
CREATE TABLE details (
  key bigint PRIMARY KEY,
  timer bigint,
  due bigint,
  expires bigint,
  cause bigint,
  alias $NAME,
  lane $NAME,
  "unique" $NAME,
  after bigint[],
  history text,
  progress text,
  caller bigint,
  tolerant boolean,
  unique_for bigint,
  awaits text[],
  output_bytes int
) $CHURNS;
CREATE INDEX details_by_timer ON details (timer) WHERE timer IS NOT NULL;
CREATE UNIQUE INDEX details_by_alias ON details (alias) WHERE alias IS NOT NULL;

-- The front of each line that may have pending jobs. No job without a lane comes before `rank` and `key`, which are
-- NULL if there is no such job. A claim starts there, and so never walks over the index entries of jobs that have
-- left. Those entries pile up for as long as any transaction keeps an old snapshot.
CREATE TABLE fronts (
  line int PRIMARY KEY,
  queue $NAME NOT NULL,
  task $NAME NOT NULL,
  rank bigint,
  key bigint,
  laned boolean NOT NULL,         -- whether the line may have lanes
  has_listeners boolean NOT NULL  -- whether `listeners` has a row, which saves `insert_one` a look at that table
) $CHURNS;
CREATE UNIQUE INDEX fronts_by_queue ON fronts (queue, task);

-- The number and size of each line's jobs in each state. Writes append changes, which are added to the totals now and
-- then, since a row that every write updated would pile up old versions too.
CREATE TABLE tally_totals (
  state state, line int, jobs bigint NOT NULL, bytes bigint NOT NULL, PRIMARY KEY (state, line)
) $CHURNS;
CREATE TABLE tally_changes (
  state state NOT NULL,
  line int NOT NULL,
  jobs bigint NOT NULL,
  bytes bigint NOT NULL,
  number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
) $CHURNS;

-- A session is one worker process. `number` is that of its last exchange, and `expires` is the end of its lease.
CREATE TABLE sessions (
  name $NAME PRIMARY KEY,
  number bigint NOT NULL,
  expires bigint NOT NULL,
  synced boolean NOT NULL DEFAULT false,  -- whether the worker knows which jobs it holds
  profile text NOT NULL DEFAULT ''
) $CHURNS;

CREATE TABLE paused (queue $NAME PRIMARY KEY);

-- `until` is NULL if the pause lasts until the lane is resumed.
CREATE TABLE paused_lanes (lane $NAME PRIMARY KEY, until bigint) $CHURNS;
CREATE INDEX paused_lanes_by_end ON paused_lanes (until) WHERE until IS NOT NULL;

-- The groups of failed jobs, and each job's group and the time at which it failed.
CREATE TABLE failure_groups (
  number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, jobs bigint NOT NULL, name $NAME NOT NULL UNIQUE
) $CHURNS;
CREATE TABLE failures (key bigint PRIMARY KEY, number bigint NOT NULL, time bigint NOT NULL) $CHURNS;
CREATE INDEX failures_by_group ON failures (number, time, key);

-- Each lane that has pending jobs, with the rank of its first job and its turn in the rotation. A lane that waits for
-- a quota is skipped: `parked` names the quota, and `timer` is when its rate allows a start.
CREATE TABLE lanes (
  line int, lane $NAME, rank bigint NOT NULL, turn bigint NOT NULL, parked $NAME, timer bigint, PRIMARY KEY (line, lane)
) $CHURNS;
CREATE INDEX lanes_by_turn ON lanes (line, rank, turn) WHERE parked IS NULL;
CREATE INDEX lanes_by_quota ON lanes (parked) WHERE parked IS NOT NULL;
CREATE INDEX lanes_by_timer ON lanes (timer) WHERE timer IS NOT NULL;

-- A hold is one running job's share of a quota. It belongs to the session, so a cancelled job keeps its quotas until it
-- has really stopped.
CREATE TABLE holds (key bigint, session $NAME, quota $NAME, PRIMARY KEY (key, session, quota)) $CHURNS;
CREATE INDEX holds_by_quota ON holds (quota);

-- The quotas for which a claim has left a whole line waiting. Workers are woken when such a quota is freed.
CREATE TABLE awaited_quotas (quota $NAME PRIMARY KEY) $CHURNS;

-- The recent starts under each quota, numbered without gaps. A start counts against the rate until the time `until`.
CREATE TABLE starts (quota $NAME NOT NULL, number bigint NOT NULL, until bigint NOT NULL) $CHURNS;
CREATE INDEX starts_by_number ON starts (quota, number);
CREATE INDEX starts_by_end ON starts (until);

-- The job that the rest of an ordered lane waits for.
CREATE TABLE heads (key bigint PRIMARY KEY, quota $NAME NOT NULL UNIQUE) $CHURNS;

-- The unique name of each unfinished job that has one.
CREATE TABLE uniques (key bigint PRIMARY KEY, name $NAME NOT NULL) $CHURNS;
CREATE INDEX uniques_by_name ON uniques (name);

-- Each `KeptName`.
CREATE TABLE kept_names (name $NAME PRIMARY KEY, key bigint NOT NULL, until bigint NOT NULL) $CHURNS;
CREATE INDEX kept_names_by_end ON kept_names (until);

-- Each tag of each job, with the job's state as the tallies have it. The line and rank are those of `jobs`.
-- Nearly every row is updated once, so pages leave room for that. A unique index by key would slow the update.
CREATE TABLE tagged (
  key bigint, rank bigint NOT NULL, line int NOT NULL, state state, tag $NAME, PRIMARY KEY (tag, state, key)
) $CHURNS;
CREATE INDEX tagged_by_key ON tagged (key) WITH (fillfactor = 50);
ALTER TABLE tagged SET (fillfactor = 50);

-- Dependencies. `child` waits for `parent`, and `met` is set once the parent's success has been applied to the child.
-- A job that another has called has an edge from its caller too, which is always met.
CREATE TABLE edges (parent bigint, child bigint, met boolean NOT NULL, PRIMARY KEY (parent, child)) $CHURNS;
CREATE INDEX edges_by_child ON edges (child, met);

-- The parents whose change of state has yet to be applied to all their dependants. `told` is the key of the last
-- dependant that has been done.
CREATE TABLE chores (parent bigint PRIMARY KEY, told bigint NOT NULL) $CHURNS;

CREATE TABLE steps (key bigint, name $NAME, value bytea NOT NULL, PRIMARY KEY (key, name)) $CHURNS;
ALTER TABLE steps ALTER value SET STORAGE EXTERNAL;
-- Each `OutputBlock` of each job.
CREATE TABLE output (key bigint, upto bigint, data bytea NOT NULL, PRIMARY KEY (key, upto)) $CHURNS;
ALTER TABLE output ALTER data SET STORAGE EXTERNAL;
-- Jobs whose steps or output are no longer needed, and may be too large to delete in one write.
CREATE TABLE discarded_steps (key bigint PRIMARY KEY) $CHURNS;

CREATE TABLE schedules (name $NAME PRIMARY KEY, text text NOT NULL, due bigint NOT NULL, last_job bigint) $CHURNS;
CREATE INDEX schedules_by_due ON schedules (due);

-- The last batch that each source has inserted, and its first job.
CREATE TABLE fences (source bytea PRIMARY KEY, number bigint NOT NULL, key bigint NOT NULL) $CHURNS;

-- A database that publishes all of its tables refuses to delete from one that has no way to identify a row.
ALTER TABLE meta REPLICA IDENTITY FULL;
ALTER TABLE endings REPLICA IDENTITY FULL;
ALTER TABLE claims REPLICA IDENTITY FULL;
ALTER TABLE starts REPLICA IDENTITY FULL;
