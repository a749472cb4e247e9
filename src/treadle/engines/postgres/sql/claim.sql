-- Choosing pending jobs for a worker. It starts at `claim`, at the end of this file.
--
-- A claim goes from queue to queue, and takes from each in rounds. A round picks the jobs that come first among the
-- queue's lines and lanes, admits those that their gates allow, and takes them.

CREATE TYPE claim AS (
  session $NAME,
  now bigint,
  tasks jsonb,     -- each task that the worker can run, with its `Gate`
  wanted int,
  slots int,
  plain int[],     -- the lines of the current queue that may have a job with no lane to give
  laned int[],     -- the lines of the current queue that may have a lane to serve
  keys bigint[],   -- the jobs that have been claimed, in running order
  bytes bigint,
  rounds int,
  wake bigint,     -- when to ask again for jobs that only time holds back; 0 means at once
  over boolean,    -- whether the claim must take no more jobs
  cut boolean,
  stopped_after $NAME
);

-- Jobs in running order, with the addresses of their rows in `places`.
CREATE TYPE picks AS (places tid[], keys bigint[], bytes bigint, any_expiring boolean, any_laned boolean);

-- A mark in the order of a queue's jobs. A job's turn is its key, or its lane's turn if it has a lane.
CREATE TYPE mark AS (rank bigint, turn bigint);

-- Gives the earliest mark at which any of these lines has its `_nth` job, or `_latest` if that comes first.
CREATE FUNCTION horizon(_lines int[], _nth int, _latest mark) RETURNS mark LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN least(_latest, (
    SELECT (nth.rank, nth.key)::mark FROM fronts AS front, LATERAL (
      SELECT rank, key FROM places
      WHERE state = 'pending' AND line = front.line AND (rank, key) >= (front.rank, front.key)
      ORDER BY rank, key OFFSET _nth - 1 LIMIT 1
    ) AS nth
    WHERE front.line = ANY(_lines) ORDER BY nth.rank, nth.key LIMIT 1
  ));
END $$;

-- Gives those of the lines whose front is not after `_until`, in the order of their fronts.
CREATE FUNCTION lines_before(_lines int[], _until mark) RETURNS int[] LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN ARRAY(
    SELECT line FROM fronts WHERE line = ANY(_lines) AND (rank, key) <= (_until.rank, _until.turn) ORDER BY rank, key
  );
END $$;

-- Gives up to `_most` of the jobs that come first in the claim's lines, and the lines that it has read.
--
-- Reading `_most` jobs from each of many lines would be wasteful. So it finds a horizon up to which no line has many
-- more than its share, and reads all of them up to there. Lanes are served at one rank only, since a lane's next job
-- may have a worse one. If they are few, each is served for several cycles.
CREATE FUNCTION pick(_claim claim, _most int, OUT _picks picks, OUT _lines int[]) LANGUAGE plpgsql STABLE AS $$
DECLARE _until mark := ($NO_LIMIT, $NO_LIMIT); _lanes lanes[]; _cycles int := 1;
BEGIN
  IF _claim.laned <> '{}' THEN
    _lanes := ARRAY(
      SELECT first.lane FROM unnest(_claim.laned) AS wanted, LATERAL (
        SELECT lanes AS lane, rank, turn FROM lanes WHERE line = wanted AND parked IS NULL ORDER BY rank, turn LIMIT _most
      ) AS first
      ORDER BY first.rank, first.turn LIMIT _most
    );
    _until.rank := coalesce(_lanes[1].rank, $NO_LIMIT);
    IF NOT EXISTS (SELECT FROM fronts WHERE line = ANY(_claim.laned) AND _claim.tasks -> task ? 'lane_limit') THEN
      _cycles := 1 + _most / greatest(cardinality(_lanes), 1);
    END IF;
  END IF;
  _lines := _claim.plain;
  IF cardinality(_lines) > 1 THEN
    _until := horizon((lines_before(_lines, _until))[1:1], _most, _until);
    _lines := lines_before(_lines, _until);
    _until := horizon(_lines, 1 + 2 * _most / greatest(cardinality(_lines), 1), _until);
  END IF;

  SELECT array_agg(ctid), array_agg(key), sum(bytes), bool_or(expiring), _lanes <> '{}' INTO _picks FROM (
    SELECT * FROM (
      SELECT job.* FROM fronts AS front, LATERAL (
        SELECT ctid, key, bytes, expiring, rank, 1::bigint AS cycle, key AS turn FROM places
        WHERE state = 'pending' AND line = front.line
          AND (rank, key) >= (front.rank, front.key) AND (rank, key) <= (_until.rank, _until.turn)
        ORDER BY rank, key LIMIT _most
      ) AS job
      WHERE front.line = ANY(_lines)
      UNION ALL
      SELECT job.*, served.turn FROM unnest(_lanes) AS served, LATERAL (
        SELECT ctid, key, bytes, expiring, rank, row_number() OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS cycle FROM places
        WHERE line = served.line AND lane = served.lane AND rank = served.rank ORDER BY key LIMIT _cycles
      ) AS job
      WHERE (served.rank, served.turn) <= (_until.rank, _until.turn) AND (job.cycle = 1 OR _until.turn = $NO_LIMIT)
    ) AS candidates
    ORDER BY rank, cycle, turn LIMIT _most
  ) AS picked;
END $$;

-- Gives the rest of the batch that starts with this job, and whether the size of a reply has cut it short.
CREATE FUNCTION rest_of_batch(_first places, _size int, _bytes_left bigint, OUT _picks picks, OUT _cut boolean)
LANGUAGE plpgsql STABLE AS $$ BEGIN
  SELECT array_agg(ctid) FILTER (WHERE fits), array_agg(key) FILTER (WHERE fits), coalesce(NOT bool_and(fits), false)
  INTO _picks.places, _picks.keys, _cut
  FROM (
    SELECT ctid, key, sum(bytes) OVER (ORDER BY rank, key ROWS UNBOUNDED PRECEDING) - bytes <= _bytes_left AS fits FROM places
    WHERE state = 'pending' AND line = _first.line AND (rank, key) > (_first.rank, _first.key)
    ORDER BY rank, key LIMIT _size - 1
  ) AS rest;
END $$;

-- Goes through the picks in order, and keeps those that may be claimed, after counting them against their quotas.
-- A quota with no room parks the job's lane, or closes its line for this claim.
CREATE FUNCTION admit(INOUT _claim claim, INOUT _picks picks) LANGUAGE plpgsql AS $$
DECLARE
  _pick record; _job places; _place tid; _limit quota; _lane_limit quota; _wait bigint; _rest record;
  _places tid[] := '{}'; _keys bigint[] := '{}'; _bytes bigint := 0; _has_slot boolean;
BEGIN
  FOR _pick IN
    SELECT address, job, (SELECT _claim.tasks -> task FROM fronts WHERE line = (job).line) AS gate
    FROM unnest(_picks.places) AS address, LATERAL (SELECT places AS job FROM places WHERE ctid = address LIMIT 1) AS found
  LOOP
    _job := _pick.job;
    _place := _pick.address;
    CONTINUE WHEN _job.line <> ALL(CASE WHEN _job.lane IS NULL THEN _claim.plain ELSE _claim.laned END);
    IF _job.lane IS NOT NULL AND EXISTS (SELECT FROM paused_lanes WHERE lane = _job.lane) THEN
      -- The lane gets no timer, since a burst must not wait for it.
      UPDATE lanes SET parked = 'paused' WHERE line = _job.line AND lane = _job.lane AND parked IS NULL;
      CONTINUE;
    END IF;
    _has_slot := cardinality(_claim.keys) + cardinality(_keys) < _claim.slots;
    _claim.over := _pick.gate ? 'no_prefetch' AND NOT _has_slot;
    EXIT WHEN _claim.over;

    _limit := quota_of(_pick.gate -> 'limit');
    _lane_limit := quota_of(lane_limit_in(_pick.gate, _job.lane), coalesce(_job.lane, ''));
    IF _lane_limit.ordered THEN  -- The lane's head runs first, though a retry may have put it behind others.
      _place := coalesce((
        SELECT place FROM load((SELECT key FROM heads WHERE quota = _lane_limit.name)) WHERE state IN $READY AND line = _job.line
      ), _place);
      SELECT * INTO _job FROM places WHERE ctid = _place;
    END IF;
    _wait := line_wait_for(_limit, _job.key, _claim.now);
    IF _wait IS NOT NULL THEN
      _claim.plain := array_remove(_claim.plain, _job.line);
      _claim.laned := array_remove(_claim.laned, _job.line);
    ELSIF _job.lane IS NULL THEN
      _wait := line_wait_for(_lane_limit, _job.key, _claim.now);
      IF _wait IS NOT NULL THEN
        _claim.plain := array_remove(_claim.plain, _job.line);
      END IF;
    ELSE
      _wait := wait_for(_lane_limit, _job.key, _claim.now);
      IF _wait IS NOT NULL THEN
        UPDATE lanes SET parked = _lane_limit.name, timer = nullif(_wait, 0) WHERE line = _job.line AND lane = _job.lane;
      END IF;
    END IF;
    _claim.wake := least(_claim.wake, nullif(_wait, 0));
    CONTINUE WHEN _wait IS NOT NULL;

    _claim.cut := _claim.bytes + _bytes > $MAX_CLAIM_BYTES OR coalesce(_job.expiring, false) AND NOT _has_slot;
    _claim.over := _claim.cut;
    EXIT WHEN _claim.over;
    IF _pick.gate ?| '{limit, lane_limit}' THEN
      PERFORM acquire(_limit, _claim.session, _job.key, _claim.now), acquire(_lane_limit, _claim.session, _job.key, _claim.now);
    END IF;
    _places := _places || _place;
    _keys := _keys || _job.key;
    _bytes := _bytes + _job.bytes;

    IF _pick.gate ? 'batch' AND _job.lane IS NULL THEN
      _rest := rest_of_batch(_job, (_pick.gate -> 'batch')::int, $MAX_CLAIM_BYTES - _claim.bytes - _bytes);
      _places := _places || (_rest._picks).places;
      _keys := _keys || (_rest._picks).keys;
      _claim.cut := _rest._cut;
      _claim.over := true;
      EXIT;
    END IF;
  END LOOP;
  _picks := (_places, _keys, _bytes, false, _picks.any_laned);
END $$;

-- Moves the lanes that were just served to the back of their lines, in this order, and deletes those that are empty.
-- A lane that may run only one job is parked at once.
CREATE FUNCTION rotate(_lines int[], _lanes text[], _tasks jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  DELETE FROM lanes WHERE ctid = ANY(ARRAY(
    SELECT (SELECT ctid FROM lanes WHERE line = served.line AND lane = served.lane) FROM unnest(_lines, _lanes) AS served (line, lane)
  ));
  INSERT INTO lanes
  SELECT line, lane, rank, nextval('keys'), CASE WHEN lane_limit -> 'running' = '1' THEN (quota_of(lane_limit, lane)).name END
  FROM unnest(_lines, _lanes) AS served (line, lane), LATERAL (
    SELECT rank, (SELECT lane_limit_in(_tasks -> task, served.lane) FROM lines WHERE line = served.line) AS lane_limit
    FROM places WHERE line = served.line AND lane = served.lane ORDER BY rank LIMIT 1
  ) AS first;
END $$;

-- Makes the picked jobs processing.
CREATE FUNCTION take(_claim claim, _picks picks) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _lines int[]; _lanes text[];
BEGIN
  IF _picks.any_laned THEN
    SELECT array_agg(line ORDER BY last), array_agg(lane ORDER BY last) INTO _lines, _lanes FROM (
      SELECT line, lane, max(ordinality) AS last
      FROM unnest(_picks.places) WITH ORDINALITY AS address, LATERAL (SELECT line, lane FROM places WHERE ctid = address.address LIMIT 1) AS job
      WHERE lane IS NOT NULL GROUP BY line, lane
    ) AS served;
  END IF;
  WITH taken AS (DELETE FROM places WHERE ctid = ANY(_picks.places) RETURNING key, line, rank, bytes)
  INSERT INTO claims SELECT key >> $BLOCK_BITS, rank, _claim.now, line, _claim.session, array_agg(key), array_agg(bytes)
  FROM taken GROUP BY 1, rank, line;
  IF _lines IS NOT NULL THEN
    PERFORM rotate(_lines, _lanes, _claim.tasks);
  END IF;
END $$;

-- Moves the fronts of these lines up to their first jobs, and deletes those of lines that have nothing pending.
CREATE FUNCTION advance_fronts(_lines int[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _front record;
BEGIN
  FOR _front IN
    SELECT front.line, first.rank, first.key, front.laned AND (SELECT true FROM lanes WHERE line = front.line LIMIT 1) IS TRUE AS laned
    FROM fronts AS front LEFT JOIN LATERAL (
      SELECT rank, key FROM places WHERE state = 'pending' AND line = front.line AND (rank, key) >= (front.rank, front.key)
      ORDER BY rank, key LIMIT 1
    ) AS first ON true
    WHERE front.line = ANY(_lines)
  LOOP
    IF _front.key IS NULL AND NOT _front.laned THEN
      DELETE FROM fronts WHERE line = _front.line;
    ELSE
      UPDATE fronts SET rank = _front.rank, key = _front.key, laned = _front.laned
      WHERE line = _front.line AND (rank, key, laned) IS DISTINCT FROM (_front.rank, _front.key, _front.laned);
    END IF;
  END LOOP;
END $$;

-- Gives the time until which a line's batch is held back because it is neither full nor old enough, or else NULL.
-- A job that was stored under a clock that ran fast has no known age, so it does not wait.
CREATE FUNCTION wait_for_batch(_front fronts, _gate jsonb, _now bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE _size int := _gate -> 'batch'; _count int; _created bigint;
BEGIN
  SELECT count(*), min(key) INTO _count, _created FROM (
    SELECT key FROM places WHERE state = 'pending' AND line = _front.line AND (rank, key) >= (_front.rank, _front.key) LIMIT _size
  ) AS items;
  SELECT created INTO _created FROM jobs WHERE key = _created;
  RETURN CASE WHEN _count < _size AND _created <= _now + $MICRO
    THEN nullif(greatest(_created + coalesce((_gate -> 'every')::bigint, 0), _now), _now) END;
END $$;

-- Takes jobs from one queue, until the claim is full or over, or the queue has no more to give.
CREATE FUNCTION claim_from(INOUT _claim claim, _queue text) LANGUAGE plpgsql AS $$
DECLARE _front fronts; _gate jsonb; _is_gated boolean := false; _wait bigint; _picked record; _admitted record; _picks picks;
BEGIN
  _claim.plain := '{}';
  _claim.laned := '{}';
  FOR _front IN SELECT * FROM fronts WHERE queue = _queue AND _claim.tasks ? task LOOP
    _gate := _claim.tasks -> _front.task;
    _is_gated := _is_gated OR _gate <> '{}';
    _wait := CASE WHEN _gate ? 'limit' THEN line_wait_for(quota_of(_gate -> 'limit'), NULL, _claim.now) END;
    _claim.wake := least(_claim.wake, nullif(_wait, 0));
    CONTINUE WHEN _wait IS NOT NULL;
    _wait := CASE WHEN _gate ? 'batch' THEN wait_for_batch(_front, _gate, _claim.now) END;
    IF _wait IS NOT NULL THEN  -- Nothing announces that a batch has filled up, so the worker looks again soon.
      _claim.wake := least(_claim.wake, _wait, _claim.now + $BATCH_POLL);
    ELSIF _front.key IS NOT NULL THEN
      _claim.plain := _claim.plain || _front.line;
    END IF;
    IF _front.laned THEN
      _claim.laned := _claim.laned || _front.line;
    END IF;
  END LOOP;

  WHILE _claim.plain <> '{}' OR _claim.laned <> '{}' LOOP
    IF _claim.rounds >= $MAX_CLAIM_ROUNDS THEN
      _claim.wake := 0;
      _claim.over := true;
      RETURN;
    END IF;
    _claim.rounds := _claim.rounds + 1;
    _picked := pick(_claim, _claim.wanted - cardinality(_claim.keys));
    _picks := _picked._picks;
    IF _picks.any_laned AND NOT _is_gated THEN
      _is_gated := EXISTS (SELECT FROM paused_lanes);
    END IF;
    IF _is_gated OR _picks.any_expiring OR _claim.bytes + _picks.bytes > $MAX_CLAIM_BYTES THEN
      _admitted := admit(_claim, _picks);
      _claim := _admitted._claim;
      _picks := _admitted._picks;
    END IF;
    IF _picks.keys <> '{}' THEN
      PERFORM take(_claim, _picks);
      _claim.keys := _claim.keys || _picks.keys;
      _claim.bytes := _claim.bytes + _picks.bytes;
    END IF;
    PERFORM advance_fronts(_picked._lines || _claim.laned);
    _claim.over := _claim.over OR cardinality(_claim.keys) >= _claim.wanted;
    EXIT WHEN _claim.over OR (_picked._picks).keys IS NULL;
    _claim.plain := ARRAY(SELECT line FROM fronts WHERE line = ANY(_claim.plain) AND key IS NOT NULL);
  END LOOP;
END $$;

-- Gives the first queue after this one that may have pending jobs, is not paused, and is among `_queues` if any are given.
CREATE FUNCTION queue_after(_queue text, _queues jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (
    SELECT queue FROM fronts AS front
    WHERE queue > _queue AND coalesce(_queues ? queue, true) AND (SELECT true FROM paused WHERE queue = front.queue) IS NULL
    ORDER BY queue LIMIT 1
  );
END $$;

-- Takes a `Demand`, and claims jobs for the session in one round of the queues. The round starts after `after_queue`,
-- wraps around, and ends with `until_queue`. If there are too many lines to look at, it says where it has stopped.
CREATE FUNCTION claim(_session text, _now bigint, _demand jsonb) RETURNS claim LANGUAGE plpgsql AS $$
DECLARE
  _claim claim := (
    _session, _now, _demand -> 'tasks', _demand -> 'jobs', _demand -> 'slots', NULL, NULL, '{}', 0, 0, NULL, false, false, NULL
  );
  _queue $NAME := _demand ->> 'after_queue';
  _last $NAME := coalesce(_demand ->> 'until_queue', _queue);
  _must_wrap boolean := _last <= _queue;
  _next $NAME;
  _lines int := 0;
BEGIN
  LOOP
    _next := queue_after(_queue, nullif(_demand -> 'queues', 'null'));
    IF _next IS NULL AND _must_wrap AND _last <> '' THEN
      _must_wrap := false;
      _next := queue_after('', nullif(_demand -> 'queues', 'null'));
    END IF;
    EXIT WHEN _next IS NULL OR _next > _last AND NOT _must_wrap;
    IF _lines >= $MAX_CLAIM_LINES THEN
      _claim.stopped_after := _queue;
      EXIT;
    END IF;
    _queue := _next;
    _lines := _lines + (SELECT count(*) FROM fronts WHERE queue = _queue);
    _claim := claim_from(_claim, _queue);
    EXIT WHEN _claim.over;
  END LOOP;
  RETURN _claim;
END $$;
