-- Choosing pending jobs for a worker.

-- A job that has a `timer` could expire while it waited for a slot. The items of a batch share one, so they have none.
CREATE TEMP TABLE claimed (key INTEGER, bytes INTEGER, timer INTEGER);

-- Why the claim ended early, as in `Reply`.
CREATE TEMP TABLE claim_end AS SELECT false AS cut, NULL AS stopped_after;

-- The starts that this claim has counted against rates.
CREATE TEMP TABLE counted (key INTEGER, quota TEXT, until INTEGER);

-- The worker's gates by task, and their text as it last sent them. Reading that anew for each claim would be slow.
CREATE TEMP TABLE gates (task TEXT PRIMARY KEY, gate TEXT) WITHOUT ROWID;
CREATE TEMP TABLE gates_text AS SELECT NULL AS text;
CREATE TEMP TABLE task_quotas (
  task TEXT, per_lane INTEGER, name TEXT, running INTEGER, rate INTEGER, period INTEGER, ordered INTEGER,
  PRIMARY KEY (task, per_lane)
) WITHOUT ROWID;

-- The lines that the worker can take from. Those that are `careful` have a gate or lanes.
CREATE TEMP TABLE offered (
  line INTEGER PRIMARY KEY, queue TEXT, task TEXT, careful INTEGER, gate TEXT, unlaned INTEGER, laned INTEGER
);
CREATE INDEX temp.offered_by_queue ON offered (queue);
CREATE TEMP VIEW quotas AS
SELECT line, per_lane, name, running, rate, period, ordered FROM offered CROSS JOIN task_quotas USING (task);

-- Each line gives up to two sources: its jobs with no lane, and its lanes.
CREATE TEMP TABLE sources (line INTEGER, laned INTEGER, priority INTEGER, turn INTEGER, PRIMARY KEY (line, laned));
CREATE INDEX temp.sources_in_order ON sources (priority DESC, turn);

-- Jobs from one source that may start together. Their lane is '' if they have none.
CREATE TEMP TABLE picks (number INTEGER PRIMARY KEY, line INTEGER, lane TEXT, key INTEGER);

-- When to try again, for jobs that only time holds back. 0 is at once.
CREATE TEMP TABLE outlook (time INTEGER);

CREATE TEMP VIEW needs AS
SELECT line, number, lane, key, per_lane, name || iif(per_lane, char(9) || lane, '') AS quota, running, rate, period, ordered
FROM quotas LEFT JOIN picks USING (line);

-- `until` is NULL if the quota has room, 0 if a job must end first, and else when its rate allows a start.
CREATE TEMP VIEW obstacles AS
SELECT *, CASE
  WHEN ordered AND EXISTS (SELECT 1 FROM $heads WHERE quota = needs.quota AND key <> needs.key) THEN 0
  WHEN running IS NOT NULL AND (SELECT count(*) FROM $holds WHERE quota = needs.quota) >= running THEN 0
  WHEN rate IS NOT NULL THEN (
    SELECT until FROM $starts WHERE quota = needs.quota AND until > (SELECT now FROM clock)
      AND number = (SELECT max(number) FROM $starts WHERE quota = needs.quota) - rate + 1
  )
END AS until
FROM needs;

PROCEDURE look_at (line, laned) BEGIN
  DELETE FROM sources WHERE line = NEW.line AND laned = NEW.laned;
  INSERT INTO sources
  SELECT line, 0, priority, key FROM $jobs INDEXED BY $jobs_by_rank WHERE NOT NEW.laned AND state = $PENDING AND line = NEW.line
  ORDER BY priority DESC, key LIMIT 1;
  INSERT INTO sources
  SELECT line, 1, priority, turn FROM $lanes INDEXED BY $lanes_by_turn WHERE NEW.laned AND line = NEW.line AND parked IS NULL
  ORDER BY priority DESC, turn LIMIT 1;
END;

PROCEDURE refuse (number, line, lane, per_lane, quota, until) BEGIN
  DELETE FROM picks WHERE number = NEW.number;
  UPDATE $lanes SET parked = NEW.quota, timer = nullif(NEW.until, 0) WHERE NEW.per_lane AND line = NEW.line AND lane = NEW.lane;
  UPDATE offered SET unlaned = 0, laned = laned AND NEW.per_lane WHERE line = NEW.line AND (NEW.lane = '' OR NOT NEW.per_lane);
  INSERT INTO outlook SELECT NEW.until WHERE NEW.until > 0;
END;

PROCEDURE follow_heads (line) WHEN (SELECT ordered FROM quotas WHERE line = NEW.line AND per_lane = 1) BEGIN
  UPDATE picks SET key = head.key
  FROM needs JOIN $heads AS head USING (quota) JOIN $jobs AS job ON job.key = head.key
  WHERE needs.number = picks.number AND job.line = NEW.line AND job.state IN $READY;
END;

PROCEDURE pass_quotas (session, now, line) WHEN EXISTS (SELECT 1 FROM quotas WHERE line = NEW.line) BEGIN
  INSERT INTO follow_heads VALUES (NEW.line);
  INSERT INTO refuse SELECT number, line, lane, per_lane, quota, until FROM obstacles WHERE line = NEW.line AND until IS NOT NULL;
  INSERT INTO $holds SELECT NEW.session, key, quota FROM needs WHERE line = NEW.line AND running IS NOT NULL AND key IS NOT NULL
  ON CONFLICT DO NOTHING;
  INSERT INTO $starts
  SELECT quota, ifnull((SELECT max(number) FROM $starts WHERE quota = needs.quota), 0) + 1, NEW.now + $CLOCK_ROUNDING + period
  FROM needs WHERE line = NEW.line AND rate IS NOT NULL AND key IS NOT NULL;
  INSERT INTO counted SELECT key, quota, NEW.now + $CLOCK_ROUNDING + period FROM needs WHERE line = NEW.line AND rate IS NOT NULL AND key IS NOT NULL;
  INSERT INTO $heads SELECT key, quota FROM needs WHERE line = NEW.line AND ordered AND key IS NOT NULL ON CONFLICT DO NOTHING;
END;

-- Forgets a start that was counted for a job that never began. The later starts close the gap in the numbers.
PROCEDURE forget_start (quota, until) BEGIN
  INSERT INTO remove_start VALUES (NEW.quota, (SELECT max(number) FROM $starts WHERE quota = NEW.quota AND until = NEW.until));
END;

PROCEDURE remove_start (quota, number) BEGIN
  DELETE FROM $starts WHERE quota = NEW.quota AND number = NEW.number;
  UPDATE $starts SET number = 1 - number WHERE quota = NEW.quota AND number > NEW.number;
  UPDATE $starts SET number = -number WHERE quota = NEW.quota AND number < 0;
END;

PROCEDURE fill_batch (line, size) WHEN NEW.size IS NOT NULL AND EXISTS (SELECT 1 FROM picks) BEGIN
  INSERT INTO picks (line, lane, key)
  SELECT line, '', key FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PENDING AND line = NEW.line
  ORDER BY priority DESC, key LIMIT NEW.size - 1 OFFSET 1;
  INSERT INTO end_claim VALUES (true);
END;

-- Each lane that has just been served goes to the back. One that allows a single job is parked at once.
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

PROCEDURE end_claim (wanted) WHEN NEW.wanted BEGIN
  DELETE FROM sources;
  DELETE FROM offered;
END;

-- Takes a source's jobs of one priority, up to `most`, and stopping before another source's `next_turn`.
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
  INSERT INTO pass_quotas VALUES (NEW.session, NEW.now, NEW.line);
  INSERT INTO fill_batch VALUES (NEW.line, iif(NEW.laned, NULL, NEW.gate ->> 'batch'));
  INSERT INTO claimed SELECT key, bytes + ifnull(octet_length(history), 0), iif(NEW.gate -> 'batch' IS NULL, timer, NULL)
  FROM picks CROSS JOIN $jobs USING (key) ORDER BY number;
  UPDATE $jobs SET state = $PROCESSING, session = NEW.session, since = NEW.now, special = iif(NEW.gate ->> '$.lane_limit.ordered', 1, special)
  WHERE key IN (SELECT key FROM picks);
  INSERT INTO rotate_lanes VALUES (
    iif(NEW.laned, NEW.line, NULL), (SELECT max(NEW.now, last_key, last_turn) FROM $meta),
    (SELECT name FROM quotas WHERE line = NEW.line AND per_lane = 1 AND running = 1)
  );
  INSERT INTO look_at VALUES (NEW.line, NEW.laned);
  DELETE FROM sources WHERE line = NEW.line
    AND NOT EXISTS (SELECT 1 FROM offered WHERE line = NEW.line AND iif(sources.laned, offered.laned, unlaned));
END;

PROCEDURE take_next (session, now, wanted, slots)
WHEN (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM sources) BEGIN
  INSERT INTO take_from
  SELECT
    NEW.session, NEW.now, line, best.laned, priority,
    ifnull((SELECT turn FROM sources WHERE priority = best.priority AND rowid <> best.number ORDER BY turn LIMIT 1), $NO_LIMIT),
    min(
      iif(gate ->> 'unhurried', min(NEW.slots, NEW.wanted), NEW.wanted) - (SELECT count(*) FROM claimed),
      iif(gate -> 'limit' IS NULL, NEW.wanted, 1)
    ),
    gate
  FROM (SELECT rowid AS number, * FROM sources ORDER BY priority DESC, turn LIMIT 1) AS best CROSS JOIN offered USING (line);
END;

PROCEDURE take_often (session, now, wanted, slots, times)
WHEN (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM sources) BEGIN
  INSERT INTO take_next
  SELECT NEW.session, NEW.now, NEW.wanted, NEW.slots FROM json_each('[0' || replace(hex(zeroblob(NEW.times)), '00', ',0') || ']');
END;

-- The number of steps is bounded, so that a claim is short however many lanes there are.
PROCEDURE claim_carefully (session, now, queue, wanted, slots)
WHEN (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM offered WHERE queue = NEW.queue AND careful) BEGIN
  DELETE FROM sources;
  INSERT INTO look_at
  SELECT line, 0 FROM offered WHERE queue = NEW.queue AND unlaned
  UNION ALL SELECT line, 1 FROM offered WHERE queue = NEW.queue AND laned;
  INSERT INTO take_often VALUES (NEW.session, NEW.now, NEW.wanted, NEW.slots, $FIRST_CLAIM_STEPS);
  INSERT INTO take_often VALUES (
    NEW.session, NEW.now, NEW.wanted, NEW.slots, iif((SELECT count(*) FROM claimed), $MORE_CLAIM_STEPS, $MORE_EMPTY_CLAIM_STEPS)
  );
  INSERT INTO outlook SELECT 0 WHERE (SELECT count(*) FROM claimed) < NEW.wanted AND EXISTS (SELECT 1 FROM sources);
  INSERT INTO end_claim VALUES (EXISTS (SELECT 1 FROM sources));
  DELETE FROM offered WHERE queue = NEW.queue;
END;

PROCEDURE claim_from (session, now, queue, wanted, slots) WHEN (SELECT count(*) FROM claimed) < NEW.wanted BEGIN
  INSERT INTO claim_carefully VALUES (NEW.session, NEW.now, NEW.queue, NEW.wanted, NEW.slots);
  INSERT INTO claimed
  SELECT key, bytes + ifnull(octet_length(history), 0), timer FROM $jobs INDEXED BY $jobs_by_rank
  WHERE state = $PENDING AND line IN (SELECT line FROM offered WHERE queue = NEW.queue)
  ORDER BY priority DESC, key LIMIT max(0, NEW.wanted - (SELECT count(*) FROM claimed));
END;

-- Holds a batch back until the older of two jobs is `every` old. A job that was stored under a clock that ran fast has
-- no known age, so it does not wait. Nothing announces that a batch has filled up, so it is looked at within 50 ms.
PROCEDURE hold_batch (line, now, every, first, other)
WHEN min(NEW.first, NEW.other) + NEW.every > NEW.now AND max(NEW.first, NEW.other) <= NEW.now + $CLOCK_TOLERANCE BEGIN
  UPDATE offered SET unlaned = 0 WHERE line = NEW.line;
  INSERT INTO outlook VALUES (min(min(NEW.first, NEW.other) + NEW.every, NEW.now + $BATCH_POLL));
END;

-- Drops the lines that are held back as a whole, so that they cost the others nothing.
PROCEDURE close_gates (now) WHEN EXISTS (SELECT 1 FROM offered WHERE gate IS NOT NULL) BEGIN
  DELETE FROM picks;
  DELETE FROM offered WHERE NOT unlaned AND NOT laned;
  INSERT INTO refuse SELECT NULL, line, NULL, 0, quota, until FROM obstacles WHERE NOT per_lane AND until IS NOT NULL;
  INSERT INTO hold_batch
  SELECT line, NEW.now, ifnull(gate ->> 'every', 0),
    ifnull((SELECT time FROM creation WHERE key = (
      SELECT min(key) FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PENDING AND line = offered.line AND priority = 0
    )), NEW.now),
    ifnull((SELECT time FROM creation WHERE key = (
      SELECT min(key) FROM $jobs INDEXED BY $jobs_by_age WHERE state = $PENDING AND line = offered.line AND priority <> 0
    )), NEW.now)
  FROM offered WHERE unlaned > 0 AND unlaned < gate ->> 'batch';
  DELETE FROM offered WHERE NOT unlaned AND NOT laned;
END;

-- The jobs from the one at position `first` on go back, with the starts that were counted for them.
PROCEDURE cut_claim (session, first) WHEN NEW.first IS NOT NULL BEGIN
  INSERT INTO forget_start SELECT quota, until FROM counted WHERE key IN (SELECT key FROM claimed WHERE rowid >= NEW.first);
  INSERT INTO give_back
  SELECT NEW.session, key, '' FROM claimed CROSS JOIN $jobs USING (key) WHERE claimed.rowid >= NEW.first AND state = $PROCESSING;
  DELETE FROM claimed WHERE rowid >= NEW.first;
  UPDATE claim_end SET cut = true;
END;

-- A claim ends at the size of one reply, and at a job that could expire while it waited for a slot.
PROCEDURE trim_claim (session, slots) WHEN (SELECT sum(bytes) > $MAX_CLAIM_BYTES OR count(timer) FROM claimed) BEGIN
  INSERT INTO cut_claim VALUES (NEW.session, (
    SELECT min(number) FROM (SELECT rowid AS number, timer, sum(bytes) OVER (ORDER BY rowid) - bytes AS bytes_before FROM claimed)
    WHERE bytes_before > $MAX_CLAIM_BYTES OR timer IS NOT NULL AND number > NEW.slots
  ));
END;

PROCEDURE read_gates (text) WHEN NEW.text IS NOT (SELECT text FROM gates_text) BEGIN
  UPDATE gates_text SET text = NEW.text;
  DELETE FROM gates;
  DELETE FROM task_quotas;
  INSERT INTO gates SELECT key, value FROM json_each(NEW.text);
  INSERT INTO task_quotas
  SELECT task, key = 'lane_limit', value ->> 'name', value ->> 'running', value ->> 'rate', value ->> 'period', value ->> 'ordered'
  FROM gates, json_each(gate) WHERE key IN ('limit', 'lane_limit');
END;

-- The lines that have pending jobs, in queues that are not paused.
CREATE TEMP VIEW active_lines AS
SELECT line, queue, task, jobs, EXISTS (SELECT 1 FROM $lanes WHERE line = tally.line AND parked IS NULL) AS laned
FROM $lines INDEXED BY $lines_by_queue CROSS JOIN $tallies AS tally USING (line)
WHERE state = $PENDING AND (jobs > 0 OR laned) AND queue NOT IN $paused;

-- Offers the worker's lines in the queues after `after`, up to and including `last`, in whole queues, until there are
-- more than one claim may look at.
PROCEDURE offer_lines (tasks, queues, after, last) WHEN NEW.last > NEW.after AND (SELECT stopped_after FROM claim_end) IS NULL BEGIN
  UPDATE claim_end SET stopped_after = (
    SELECT queue FROM active_lines WHERE queue > NEW.after AND queue < NEW.last
      AND (NEW.queues IS NULL OR +queue IN (SELECT value FROM json_each(NEW.queues)))
    ORDER BY queue LIMIT 1 OFFSET $MAX_CLAIM_LINES
  );
  INSERT INTO offered
  SELECT line, queue, task, gate IS NOT NULL OR laned, gate,
         jobs - iif(gate IS NULL, 0, (SELECT count(*) FROM $jobs WHERE state = $PROCESSING AND line = active.line)), laned
  FROM active_lines AS active LEFT JOIN gates USING (task)
  WHERE queue > NEW.after AND queue <= ifnull((SELECT stopped_after FROM claim_end), NEW.last)
    AND task IN (SELECT value FROM json_each(NEW.tasks))
    AND (NEW.queues IS NULL OR +queue IN (SELECT value FROM json_each(NEW.queues)));
END;

-- A round of the queues starts after `after`, and ends with `last`. A blob sorts after every name.
PROCEDURE offer_round (tasks, queues, after, last) BEGIN
  DELETE FROM offered;
  INSERT INTO offer_lines VALUES (NEW.tasks, NEW.queues, NEW.after, iif(NEW.last > NEW.after, NEW.last, x''));
  INSERT INTO offer_lines VALUES (NEW.tasks, NEW.queues, '', iif(NEW.last > NEW.after, '', NEW.last));
END;

PROCEDURE claim (session, now, demand, gates, queues) WHEN NEW.session IS NOT NULL AND NEW.demand ->> 'jobs' > 0 BEGIN
  DELETE FROM counted;
  INSERT INTO read_gates VALUES (NEW.gates);
  INSERT INTO offer_round VALUES (
    NEW.demand -> 'tasks', NEW.queues, ifnull(NEW.demand ->> 'after_queue', ''),
    coalesce(NEW.demand ->> 'until_queue', NEW.demand ->> 'after_queue', '')
  );
  INSERT INTO close_gates VALUES (NEW.now);
  INSERT INTO claim_from
  SELECT NEW.session, NEW.now, queue, NEW.demand ->> 'jobs', NEW.demand ->> 'slots' FROM offered
  GROUP BY queue ORDER BY queue <= NEW.demand ->> 'after_queue', queue;
  INSERT INTO trim_claim VALUES (NEW.session, NEW.demand ->> 'slots');
  UPDATE $jobs SET state = $PROCESSING, session = NEW.session, since = NEW.now WHERE key IN (SELECT key FROM claimed) AND +state = $PENDING;
END;
