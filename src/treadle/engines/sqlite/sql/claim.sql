-- Choosing pending jobs for a worker. It starts at `claim`, at the end of this file.

-- The result of a claim, in running order. A job with a `timer` could expire while it waits for a slot. The items of a
-- batch share one slot, so they have no timer here.
CREATE TEMP TABLE claimed (key INTEGER, bytes INTEGER, timer INTEGER);

-- Why the claim ended early, as in `Reply`.
CREATE TEMP TABLE claim_end AS SELECT false AS cut, NULL AS stopped_after;

-- The starts that this claim has counted against rates.
CREATE TEMP TABLE counted (key INTEGER, quota TEXT, until INTEGER);

-- The worker's gates by task, and the JSON that they were read from. Parsing that JSON for each claim would be slow.
CREATE TEMP TABLE gates (task TEXT PRIMARY KEY, gate TEXT) WITHOUT ROWID;
CREATE TEMP TABLE gates_text AS SELECT NULL AS text;
CREATE TEMP TABLE task_quotas (
  task TEXT, per_lane INTEGER, name TEXT, running INTEGER, rate INTEGER, period INTEGER, ordered INTEGER,
  PRIMARY KEY (task, per_lane)
) WITHOUT ROWID;

-- The quotas of single lanes, which take the place of their task's quota for each lane.
CREATE TEMP TABLE lane_quotas (task TEXT, lane TEXT, running INTEGER, rate INTEGER, period INTEGER, PRIMARY KEY (task, lane)) WITHOUT ROWID;

-- The lines that this claim may take from. A line is `constrained` if it has a gate or lanes. `unlaned` counts its jobs
-- that have no lane, and `laned` says whether it has a lane that is not parked.
CREATE TEMP TABLE claimable (
  line INTEGER PRIMARY KEY, queue TEXT, task TEXT, constrained INTEGER, gate TEXT, unlaned INTEGER, laned INTEGER
);
CREATE INDEX temp.claimable_by_queue ON claimable (queue);
CREATE TEMP VIEW quotas AS
SELECT line, task, per_lane, name, running, rate, period, ordered FROM claimable CROSS JOIN task_quotas USING (task);

-- Each line has up to two sources of jobs: its jobs with no lane, and its lanes. A row has the priority and the turn of
-- the source's next job. The turn of a job with no lane is its key.
CREATE TEMP TABLE sources (line INTEGER, laned INTEGER, priority INTEGER, turn INTEGER, PRIMARY KEY (line, laned));
CREATE INDEX temp.sources_in_order ON sources (priority DESC, turn);

-- Jobs from one source that may start together. Their lane is '' if they have none.
CREATE TEMP TABLE picks (number INTEGER PRIMARY KEY, line INTEGER, lane TEXT, key INTEGER);

-- The times at which the worker should ask again, for jobs that only time holds back. 0 means at once.
CREATE TEMP TABLE wake_times (time INTEGER);

-- The quotas that each picked job needs. A line with no picks has rows with no key.
CREATE TEMP VIEW needed_quotas AS
SELECT line, number, picks.lane, key, per_lane, name || iif(per_lane, char(9) || picks.lane, '') AS quota, ordered,
       iif(own.task IS NULL, quotas.running, own.running) AS running, iif(own.task IS NULL, quotas.rate, own.rate) AS rate,
       ifnull(own.period, quotas.period) AS period
FROM quotas LEFT JOIN picks USING (line)
LEFT JOIN lane_quotas AS own ON per_lane AND own.task = quotas.task AND own.lane = picks.lane;

-- Adds `until` to each needed quota. It is NULL if the quota has room, 0 if a job must end first, and otherwise the
-- time at which the rate allows a start.
CREATE TEMP VIEW quota_waits AS
SELECT *, CASE
  WHEN ordered AND EXISTS (SELECT 1 FROM $heads WHERE quota = needed_quotas.quota AND key <> needed_quotas.key) THEN 0
  WHEN running IS NOT NULL AND (SELECT count(*) FROM $holds WHERE quota = needed_quotas.quota) >= running THEN 0
  WHEN rate IS NOT NULL THEN (
    SELECT until FROM $starts WHERE quota = needed_quotas.quota AND until > (SELECT now FROM clock)
      AND number = (SELECT max(number) FROM $starts WHERE quota = needed_quotas.quota) - rate + 1
  )
END AS until
FROM needed_quotas;

-- Makes one row of `sources` describe that source's next job, or deletes the row if the source has none.
PROCEDURE refresh_source (line, laned) BEGIN
  DELETE FROM sources WHERE line = NEW.line AND laned = NEW.laned;
  INSERT INTO sources
  SELECT line, 0, priority, key FROM $jobs INDEXED BY $jobs_by_rank WHERE NOT NEW.laned AND state = $PENDING AND line = NEW.line
  ORDER BY priority DESC, key LIMIT 1;
  INSERT INTO sources
  SELECT line, 1, priority, turn FROM $lanes INDEXED BY $lanes_by_turn WHERE NEW.laned AND line = NEW.line AND parked IS NULL
  ORDER BY priority DESC, turn LIMIT 1;
END;

-- Drops a pick whose quota has no room until `until`. A lane's quota parks that lane, and a task's quota closes the
-- whole line for this claim.
PROCEDURE reject_pick (number, line, lane, per_lane, quota, until) BEGIN
  DELETE FROM picks WHERE number = NEW.number;
  UPDATE $lanes SET parked = NEW.quota, timer = nullif(NEW.until, 0) WHERE NEW.per_lane AND line = NEW.line AND lane = NEW.lane;
  UPDATE claimable SET unlaned = 0, laned = laned AND NEW.per_lane WHERE line = NEW.line AND (NEW.lane = '' OR NOT NEW.per_lane);
  INSERT INTO wake_times SELECT NEW.until WHERE NEW.until > 0;
END;

-- Drops the picks of paused lanes, and parks those lanes. They get no timer, since a burst must not wait for them.
PROCEDURE reject_paused (laned) WHEN NEW.laned AND EXISTS (SELECT 1 FROM $paused_lanes) BEGIN
  INSERT INTO reject_pick SELECT number, line, lane, true, 'paused', 0 FROM picks CROSS JOIN $paused_lanes USING (lane);
END;

-- In a line with ordered lanes, replaces each pick with its lane's head if the head is ready, so that a retry runs
-- first.
PROCEDURE pick_heads (line) WHEN (SELECT ordered FROM quotas WHERE line = NEW.line AND per_lane = 1) BEGIN
  UPDATE picks SET key = head.key
  FROM needed_quotas JOIN $heads AS head USING (quota) JOIN $jobs AS job ON job.key = head.key
  WHERE needed_quotas.number = picks.number AND job.line = NEW.line AND job.state IN $READY;
END;

-- Drops the picks whose quotas have no room. For the other picks, it records the session's holds, the starts that count
-- against rates, and the heads of ordered lanes.
PROCEDURE acquire_quotas (session, now, line) WHEN EXISTS (SELECT 1 FROM quotas WHERE line = NEW.line) BEGIN
  INSERT INTO pick_heads VALUES (NEW.line);
  INSERT INTO reject_pick SELECT number, line, lane, per_lane, quota, until FROM quota_waits WHERE line = NEW.line AND until IS NOT NULL;
  INSERT INTO $holds SELECT NEW.session, key, quota FROM needed_quotas WHERE line = NEW.line AND running IS NOT NULL AND key IS NOT NULL
  ON CONFLICT DO NOTHING;
  INSERT INTO $starts
  SELECT quota, ifnull((SELECT max(number) FROM $starts WHERE quota = needed_quotas.quota), 0) + 1, NEW.now + $CLOCK_ROUNDING + period
  FROM needed_quotas WHERE line = NEW.line AND rate IS NOT NULL AND key IS NOT NULL;
  INSERT INTO counted SELECT key, quota, NEW.now + $CLOCK_ROUNDING + period FROM needed_quotas WHERE line = NEW.line AND rate IS NOT NULL AND key IS NOT NULL;
  INSERT INTO $heads SELECT key, quota FROM needed_quotas WHERE line = NEW.line AND ordered AND key IS NOT NULL ON CONFLICT DO NOTHING;
END;

-- Forgets one start that counts against a quota until `until`, because its job never began.
PROCEDURE forget_start (quota, until) BEGIN
  INSERT INTO remove_start VALUES (NEW.quota, (SELECT max(number) FROM $starts WHERE quota = NEW.quota AND until = NEW.until));
END;

-- Deletes a start, and renumbers the later ones to close the gap. They pass through negative numbers so that no two
-- collide.
PROCEDURE remove_start (quota, number) BEGIN
  DELETE FROM $starts WHERE quota = NEW.quota AND number = NEW.number;
  UPDATE $starts SET number = 1 - number WHERE quota = NEW.quota AND number > NEW.number;
  UPDATE $starts SET number = -number WHERE quota = NEW.quota AND number < 0;
END;

-- Adds jobs to the one pick until it is a batch of `size`, and ends the claim. It does nothing if `size` is NULL.
PROCEDURE fill_batch (line, size) WHEN NEW.size IS NOT NULL AND EXISTS (SELECT 1 FROM picks) BEGIN
  INSERT INTO picks (line, lane, key)
  SELECT line, '', key FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PENDING AND line = NEW.line
  ORDER BY priority DESC, key LIMIT NEW.size - 1 OFFSET 1;
  INSERT INTO end_claim VALUES (true);
END;

-- Moves each lane that was just served to the back of its line, and deletes those that are now empty. If `quota` is
-- given, it allows each lane only one job, so the lanes are parked at once.
PROCEDURE rotate_lanes (line, turn, quota) WHEN NEW.line IS NOT NULL BEGIN
  DELETE FROM $lanes WHERE line = NEW.line AND lane IN (
    SELECT lane FROM picks WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = picks.lane)
  );
  UPDATE $lanes AS served
  SET turn = NEW.turn + picks.number, parked = NEW.quota || char(9) || picks.lane, priority = (
    SELECT max(priority) FROM $jobs INDEXED BY $jobs_by_lane WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = picks.lane
  )
  FROM picks WHERE served.line = picks.line AND served.lane = picks.lane;
  UPDATE $meta SET last_turn = NEW.turn + ifnull((SELECT max(number) FROM picks), 0);
END;

-- Keeps this claim from taking any more jobs, if `wanted` is true.
PROCEDURE end_claim (wanted) WHEN NEW.wanted BEGIN
  DELETE FROM sources;
  DELETE FROM claimable;
END;

-- Claims up to `most` jobs of one priority from one source, as far as their quotas allow, and adds them to `claimed`.
-- It stops at `next_turn`, where another source comes first.
PROCEDURE take_from (session, now, line, laned, priority, next_turn, most, gate) BEGIN
  INSERT INTO end_claim VALUES (NEW.most <= 0);
  DELETE FROM picks;
  INSERT INTO picks (line, lane, key)
  SELECT line, '', key FROM $jobs INDEXED BY $jobs_by_rank
  WHERE NOT NEW.laned AND state = $PENDING AND line = NEW.line AND priority = NEW.priority AND key <= NEW.next_turn
  ORDER BY key LIMIT max(0, iif(coalesce(NEW.gate -> 'lane_limit', NEW.gate -> 'batch') IS NULL, NEW.most, min(NEW.most, 1)));
  INSERT INTO picks (line, lane, key)
  SELECT line, lane, (
    SELECT key FROM $jobs INDEXED BY $jobs_by_lane WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = waiting.lane
    ORDER BY priority DESC, key LIMIT 1
  )
  FROM $lanes AS waiting INDEXED BY $lanes_by_turn
  WHERE NEW.laned AND line = NEW.line AND parked IS NULL AND priority = NEW.priority AND turn <= NEW.next_turn
  ORDER BY turn LIMIT max(0, NEW.most);
  INSERT INTO reject_paused VALUES (NEW.laned);
  INSERT INTO acquire_quotas VALUES (NEW.session, NEW.now, NEW.line);
  INSERT INTO fill_batch VALUES (NEW.line, iif(NEW.laned, NULL, NEW.gate ->> 'batch'));
  INSERT INTO claimed SELECT key, bytes + ifnull(octet_length(history), 0), iif(NEW.gate -> 'batch' IS NULL, timer, NULL)
  FROM picks CROSS JOIN $jobs USING (key) ORDER BY number;
  UPDATE $jobs  -- Setting the timer runs the triggers, since the tallies count the jobs in lanes apart.
  SET state = $PROCESSING, session = NEW.session, since = NEW.now, timer = timer,
      special = iif(NEW.gate ->> '$.lane_limit.ordered', 1, special)
  WHERE key IN (SELECT key FROM picks);
  INSERT INTO rotate_lanes VALUES (
    iif(NEW.laned, NEW.line, NULL), (SELECT max(NEW.now, last_key, last_turn) FROM $meta),
    (SELECT name FROM quotas WHERE line = NEW.line AND per_lane = 1 AND running = 1 AND task NOT IN (SELECT task FROM lane_quotas))
  );
  INSERT INTO refresh_source VALUES (NEW.line, NEW.laned);
  DELETE FROM sources WHERE line = NEW.line
    AND NOT EXISTS (SELECT 1 FROM claimable WHERE line = NEW.line AND iif(sources.laned, claimable.laned, unlaned));
END;

-- Takes one step of a constrained claim: it calls `take_from` on the source that comes first, if more jobs are wanted.
PROCEDURE take_next (session, now, wanted, slots)
WHEN (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM sources) BEGIN
  INSERT INTO take_from
  SELECT
    NEW.session, NEW.now, line, best.laned, priority,
    ifnull((SELECT turn FROM sources WHERE priority = best.priority AND rowid <> best.number ORDER BY turn LIMIT 1), $NO_LIMIT),
    min(
      iif(gate ->> 'no_prefetch', min(NEW.slots, NEW.wanted), NEW.wanted) - (SELECT count(*) FROM claimed),
      iif(gate -> 'limit' IS NULL, NEW.wanted, 1)
    ),
    gate
  FROM (SELECT rowid AS number, * FROM sources ORDER BY priority DESC, turn LIMIT 1) AS best CROSS JOIN claimable USING (line);
END;

-- Calls `take_next` `times` + 1 times. A trigger has no loops, so it selects from a JSON array of that length.
PROCEDURE take_repeatedly (session, now, wanted, slots, times)
WHEN (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM sources) BEGIN
  INSERT INTO take_next
  SELECT NEW.session, NEW.now, NEW.wanted, NEW.slots FROM json_each('[0' || replace(hex(zeroblob(NEW.times)), '00', ',0') || ']');
END;

-- Claims from a queue that has a constrained line, until `claimed` has `wanted` jobs. The number of steps is bounded,
-- so a claim is short however many lanes there are. If the steps run out, the worker is told to ask again at once.
PROCEDURE claim_constrained (session, now, queue, wanted, slots)
WHEN (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM claimable WHERE queue = NEW.queue AND constrained) BEGIN
  DELETE FROM sources;
  INSERT INTO refresh_source
  SELECT line, 0 FROM claimable WHERE queue = NEW.queue AND unlaned
  UNION ALL SELECT line, 1 FROM claimable WHERE queue = NEW.queue AND laned;
  INSERT INTO take_repeatedly VALUES (NEW.session, NEW.now, NEW.wanted, NEW.slots, $FIRST_CLAIM_STEPS);
  INSERT INTO take_repeatedly VALUES (
    NEW.session, NEW.now, NEW.wanted, NEW.slots, iif((SELECT count(*) FROM claimed), $MORE_CLAIM_STEPS, $MORE_EMPTY_CLAIM_STEPS)
  );
  INSERT INTO wake_times SELECT 0 WHERE (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM sources);
  INSERT INTO end_claim VALUES (EXISTS (SELECT 1 FROM sources));
  DELETE FROM claimable WHERE queue = NEW.queue;
END;

-- Adds up to `most` jobs to `claimed`, from a queue that has no constrained line. `claim` marks them as processing
-- afterwards. `most` is an argument because an insert that reads its own table first copies every row.
PROCEDURE claim_plain (queue, most) WHEN NEW.most > 0 BEGIN
  INSERT INTO claimed
  SELECT key, bytes + ifnull(octet_length(history), 0), timer FROM $jobs INDEXED BY $jobs_by_rank
  WHERE state = $PENDING AND line IN (SELECT line FROM claimable WHERE queue = NEW.queue)
  ORDER BY priority DESC, key LIMIT NEW.most;
END;

-- Adds one queue's jobs to `claimed`, until that table has `wanted` jobs.
PROCEDURE claim_from (session, now, queue, wanted, slots) WHEN (SELECT count(*) FROM claimed) < NEW.wanted BEGIN
  INSERT INTO claim_constrained VALUES (NEW.session, NEW.now, NEW.queue, NEW.wanted, NEW.slots);
  INSERT INTO claim_plain VALUES (NEW.queue, NEW.wanted - (SELECT count(*) FROM claimed));
END;

-- Holds back a batch that is not full until its oldest job is `every` old. `first` and `other` are the creation times
-- of the two jobs that may be the oldest. A job that was stored under a clock that ran fast has no known age, so it
-- does not wait.
PROCEDURE delay_batch (line, now, every, first, other)
WHEN min(NEW.first, NEW.other) + NEW.every > NEW.now AND max(NEW.first, NEW.other) <= NEW.now + $CLOCK_TOLERANCE BEGIN
  UPDATE claimable SET unlaned = 0 WHERE line = NEW.line;
  INSERT INTO wake_times VALUES (min(min(NEW.first, NEW.other) + NEW.every, NEW.now + $BATCH_POLL));
END;

-- Removes from `claimable` the lines that a quota or an unfilled batch holds back as a whole, so that they use up no
-- steps.
PROCEDURE drop_blocked_lines (now) WHEN EXISTS (SELECT 1 FROM claimable WHERE gate IS NOT NULL) BEGIN
  DELETE FROM picks;
  DELETE FROM claimable WHERE NOT unlaned AND NOT laned;
  INSERT INTO reject_pick SELECT NULL, line, NULL, 0, quota, until FROM quota_waits WHERE NOT per_lane AND until IS NOT NULL;
  INSERT INTO delay_batch
  SELECT line, NEW.now, ifnull(gate ->> 'every', 0),
    ifnull((SELECT time FROM creation WHERE key = (
      SELECT min(key) FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PENDING AND line = claimable.line AND priority = 0
    )), NEW.now),
    ifnull((SELECT time FROM creation WHERE key = (
      SELECT min(key) FROM $jobs INDEXED BY $jobs_by_age WHERE state = $PENDING AND line = claimable.line AND priority <> 0
    )), NEW.now)
  FROM claimable WHERE unlaned > 0 AND unlaned < gate ->> 'batch';
  DELETE FROM claimable WHERE NOT unlaned AND NOT laned;
END;

-- Undoes the claim of the jobs in `claimed` from the position `first` on, and forgets the starts that were counted for
-- them.
PROCEDURE cut_claim (session, first) WHEN NEW.first IS NOT NULL BEGIN
  INSERT INTO forget_start SELECT quota, until FROM counted WHERE key IN (SELECT key FROM claimed WHERE rowid >= NEW.first);
  INSERT INTO requeue
  SELECT NEW.session, key, '' FROM claimed CROSS JOIN $jobs USING (key) WHERE claimed.rowid >= NEW.first AND state = $PROCESSING;
  DELETE FROM claimed WHERE rowid >= NEW.first;
  UPDATE claim_end SET cut = true;
END;

-- Cuts the claim at the size of one reply, or at the first job beyond the free `slots` that could expire while it
-- waits.
PROCEDURE trim_claim (session, slots) WHEN (SELECT sum(bytes) > $MAX_CLAIM_BYTES OR count(timer) FROM claimed) BEGIN
  INSERT INTO cut_claim VALUES (NEW.session, (
    SELECT min(number) FROM (SELECT rowid AS number, timer, sum(bytes) OVER (ORDER BY rowid) - bytes AS bytes_before FROM claimed)
    WHERE bytes_before > $MAX_CLAIM_BYTES OR timer IS NOT NULL AND number > NEW.slots
  ));
END;

-- Fills `gates` and the tables of quotas from the JSON of the worker's gates, unless that JSON is the same as last time.
PROCEDURE read_gates (text) WHEN NEW.text IS NOT (SELECT text FROM gates_text) BEGIN
  UPDATE gates_text SET text = NEW.text;
  DELETE FROM gates;
  DELETE FROM task_quotas;
  DELETE FROM lane_quotas;
  INSERT INTO gates SELECT key, value FROM json_each(NEW.text);
  INSERT INTO task_quotas
  SELECT task, key = 'lane_limit', value ->> 'name', value ->> 'running', value ->> 'rate', value ->> 'period', value ->> 'ordered'
  FROM gates, json_each(gate) WHERE key IN ('limit', 'lane_limit');
  INSERT INTO lane_quotas
  SELECT task, key, value ->> 'running', value ->> 'rate', value ->> 'period' FROM gates, json_each(gate, '$.lanes');
END;

-- The lines that have pending jobs, in queues that are not paused.
CREATE TEMP VIEW active_lines AS
SELECT line, queue, task, jobs, EXISTS (SELECT 1 FROM $lanes WHERE line = tally.line AND parked IS NULL) AS laned
FROM $lines INDEXED BY $lines_by_queue CROSS JOIN $tallies AS tally USING (line)
WHERE state = $PENDING AND (jobs > 0 OR laned) AND queue NOT IN $paused;

-- Adds to `claimable` the worker's lines in the queues after `after`, up to and including `last`. If there are more
-- lines than one claim may look at, it stops at the end of a queue, and names that queue in `claim_end`.
PROCEDURE find_lines_between (tasks, queues, after, last) WHEN NEW.last > NEW.after AND (SELECT stopped_after FROM claim_end) IS NULL BEGIN
  UPDATE claim_end SET stopped_after = (
    SELECT queue FROM active_lines WHERE queue > NEW.after AND queue < NEW.last
      AND (NEW.queues IS NULL OR +queue IN (SELECT value FROM json_each(NEW.queues)))
    ORDER BY queue LIMIT 1 OFFSET $MAX_CLAIM_LINES
  );
  INSERT INTO claimable
  SELECT line, queue, task, gate IS NOT NULL OR laned, gate,
         jobs - iif(gate IS NULL, 0, (SELECT count(*) FROM $jobs WHERE state = $PROCESSING AND line = active.line)), laned
  FROM active_lines AS active LEFT JOIN gates USING (task)
  WHERE queue > NEW.after AND queue <= ifnull((SELECT stopped_after FROM claim_end), NEW.last)
    AND task IN (SELECT value FROM json_each(NEW.tasks))
    AND (NEW.queues IS NULL OR +queue IN (SELECT value FROM json_each(NEW.queues)));
END;

-- Fills `claimable` from one round of the queues, which starts after `after`, wraps around, and ends with `last`. The
-- empty blob sorts after every name.
PROCEDURE find_lines (tasks, queues, after, last) BEGIN
  DELETE FROM claimable;
  INSERT INTO find_lines_between VALUES (NEW.tasks, NEW.queues, NEW.after, iif(NEW.last > NEW.after, NEW.last, x''));
  INSERT INTO find_lines_between VALUES (NEW.tasks, NEW.queues, '', iif(NEW.last > NEW.after, '', NEW.last));
END;

-- Takes a `Demand` with its gates and queues, and claims jobs for the session, queue by queue. It gives them in
-- `claimed`, and each of them is then processing. It does nothing if `session` is NULL.
PROCEDURE claim (session, now, demand, gates, queues) WHEN NEW.session IS NOT NULL AND NEW.demand ->> 'jobs' > 0 BEGIN
  DELETE FROM counted;
  INSERT INTO read_gates VALUES (NEW.gates);
  INSERT INTO find_lines VALUES (
    NEW.demand -> 'tasks', NEW.queues, ifnull(NEW.demand ->> 'after_queue', ''),
    coalesce(NEW.demand ->> 'until_queue', NEW.demand ->> 'after_queue', '')
  );
  INSERT INTO drop_blocked_lines VALUES (NEW.now);
  INSERT INTO claim_from
  SELECT NEW.session, NEW.now, queue, NEW.demand ->> 'jobs', NEW.demand ->> 'slots' FROM claimable
  GROUP BY queue ORDER BY queue <= NEW.demand ->> 'after_queue', queue;
  INSERT INTO trim_claim VALUES (NEW.session, NEW.demand ->> 'slots');
  -- This leaves `timer` alone, so that it runs none of the triggers in `lifecycle.sql`.
  UPDATE $jobs SET state = $PROCESSING, session = NEW.session, since = NEW.now WHERE key IN (SELECT key FROM claimed) AND +state = $PENDING;
END;
