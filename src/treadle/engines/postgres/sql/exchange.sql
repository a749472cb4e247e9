-- A worker's request, which starts at `exchange`, and the end of its session.

-- Completes those of the jobs that the session still holds. The quotas of the others are freed too.
CREATE FUNCTION complete(_session text, _keys bigint[], _results bytea[], _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _completed bigint[]; _low bigint; _high bigint;
BEGIN
  WITH placed AS (
    INSERT INTO places (state, line, rank, key, bytes, finished, result)
    SELECT 'completed', line, rank, key, bytes + octet_length(_results[position]), _now, _results[position]
    FROM let_go(_session, _keys) RETURNING line, rank, key, bytes
  ), spans AS (
    SELECT line, rank, min(key) AS low, max(key) AS high, count(*) AS jobs, sum(bytes) AS bytes
    FROM placed GROUP BY line, rank, key >> $ENDING_BITS
  ), noted AS (
    INSERT INTO endings SELECT _now, low, high, rank, line, 'completed' FROM spans
  ), tallied AS (
    INSERT INTO tally_changes SELECT change.state, line, sign * jobs, sign * bytes
    FROM (SELECT line, sum(jobs) AS jobs, sum(bytes) AS bytes FROM spans GROUP BY line) AS totals,
         (VALUES ('pending'::state, -1), ('completed', 1)) AS change (state, sign)
  )
  SELECT CASE WHEN sum(jobs) = cardinality(_keys) THEN _keys ELSE (SELECT array_agg(key) FROM placed) END, min(low), max(high)
  INTO _completed, _low, _high FROM spans;
  PERFORM free_holds(_session, _keys), follow_ends(_completed, _low, _high, 'completed', _now);
END $$;

-- A `Settlement`.
CREATE TYPE settlement AS (
  key bigint, state state, delay bigint, history text, unused_starts jsonb, history_at_claim text, awaits text[],
  failure text
);

-- Removes the interrupted attempt that a cancel has recorded for a job that never began in this session.
CREATE FUNCTION retract_attempt(_session text, _key bigint, _before text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _since text := (SELECT substr(history, length(_before) + 1) FROM details WHERE key = _key);
BEGIN
  UPDATE details SET history = nullif(_before || substr(_since, strpos(_since, E'\n') + 1), '')
  WHERE key = _key AND starts_with(_since, interruption_by(_session));
END $$;

-- Does the same for a declined handover that was cancelled. Its attempt is the session's last interrupted one.
CREATE FUNCTION retract_last_attempt(_session text, _key bigint, _history text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _start text := interruption_by(_session);
BEGIN
  PERFORM retract_attempt(_session, _key, array_to_string(trim_array(string_to_array(_history, _start), 1), _start));
END $$;

-- Ends claims in any way but success, if the session still holds their jobs. `_note` is added to each job's history.
CREATE FUNCTION settle(_session text, _settlements settlement[], _note text, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _keys bigint[] := ARRAY(SELECT key FROM unnest(_settlements)); _held record; _ending settlement; _job job;
BEGIN
  PERFORM free_holds(_session, _keys);
  PERFORM retract_attempt(_session, key, history_at_claim) FROM unnest(_settlements) WHERE history_at_claim IS NOT NULL;
  FOR _held IN SELECT position, claimed FROM let_go(_session, _keys) ORDER BY position LOOP
    _ending := _settlements[_held.position];
    IF _ending.unused_starts IS NOT NULL THEN
      PERFORM forget_start(start ->> 0, _held.claimed + (start -> 1)::bigint) FROM jsonb_array_elements(_ending.unused_starts) AS start;
    END IF;
    _job := load(_ending.key);
    _job.state := _ending.state;
    _job.history := nullif(concat(coalesce(_ending.history, _job.history), _note), '');
    _job.awaits := _ending.awaits;
    IF _ending.state = 'scheduled' THEN
      _job.due := _now + CASE WHEN has_awaited_step(_job) THEN 0 ELSE coalesce(_ending.delay, 0) END;
    END IF;
    PERFORM save(_job, _now, _ending.failure);
  END LOOP;
END $$;

-- Makes jobs that the session holds pending again, in their old places.
CREATE FUNCTION requeue(_session text, _keys bigint[], _note text, _now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF _keys <> '{}' THEN
    PERFORM settle(_session, ARRAY(SELECT (key, 'pending', 0, NULL, NULL, NULL, NULL, NULL)::settlement FROM unnest(_keys) AS key), _note, _now);
  END IF;
END $$;

-- Each session's running jobs.
CREATE VIEW running AS SELECT session, line, rank, unnest(keys) AS key FROM claims;
-- The same, with the jobs that were taken from the session but whose quotas it still holds.
CREATE VIEW held AS SELECT session, key FROM running UNION SELECT session, key FROM holds;

-- Takes the keys that the worker believes it holds, and makes both sides agree. It requeues the session's other jobs,
-- and gives the keys that the session has lost.
CREATE FUNCTION resync(_session text, _holding bigint[], _profile text, _now bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$ BEGIN
  PERFORM requeue(_session, ARRAY(SELECT key FROM held WHERE session = _session EXCEPT SELECT unnest(_holding) ORDER BY 1), '', _now);
  UPDATE sessions SET synced = true, profile = coalesce(_profile, '') WHERE name = _session;
  RETURN ARRAY(SELECT unnest(_holding) EXCEPT SELECT key FROM running WHERE session = _session ORDER BY 1);
END $$;

-- Stores the progress of jobs that the session still holds. It takes JSON: {key: progress}.
CREATE FUNCTION save_progress(_session text, _progress json) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO details (key, progress)
  SELECT note.key::bigint, note.value FROM json_each_text(_progress) AS note, LATERAL (
    SELECT FROM claims WHERE block = note.key::bigint >> $BLOCK_BITS AND session = _session AND note.key::bigint = ANY(keys) LIMIT 1
  ) AS is_held
  ON CONFLICT (key) DO UPDATE SET progress = excluded.progress;
END $$;

-- Makes the reply to an exchange that has claimed jobs. The first blob packs their keys, lines and times of creation,
-- which is quicker than JSON, and the others are their bodies. The keys are in running order, and the rest in key order.
CREATE FUNCTION reply_with_jobs(_reply json, _claimed bigint[]) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE _low bigint; _high bigint; _are_neighbours boolean; _jobs record; _packed bytea; _details json; _tags json;
BEGIN
  SELECT min(key), max(key) INTO _low, _high FROM (SELECT unnest(_claimed) AS key) AS claimed;
  _are_neighbours := _high - _low < cardinality(_claimed);  -- Then one range of the index has them all.
  SELECT array_agg(line::bigint) AS lines, array_agg(created) AS created, array_agg(octet_length(body)) AS sizes, string_agg(body, '') AS bodies
  INTO _jobs FROM (
    (SELECT line, created, body FROM jobs WHERE _are_neighbours AND key BETWEEN _low AND _high ORDER BY key)
    UNION ALL (SELECT line, created, body FROM jobs WHERE NOT _are_neighbours AND key = ANY(_claimed) ORDER BY key)
  ) AS claimed;
  IF EXISTS (SELECT FROM details WHERE key BETWEEN _low AND _high) THEN
    UPDATE details SET timer = NULL WHERE key = ANY(_claimed) AND timer + 0 IS NOT NULL;  -- A running job cannot expire.
    SELECT json_strip_nulls(json_object_agg(key, details)) INTO _details FROM details WHERE key = ANY(_claimed);
  END IF;
  IF EXISTS (SELECT FROM tagged WHERE key BETWEEN _low AND _high) THEN
    SELECT json_build_array(array_agg(key), array_agg(tag)) INTO _tags FROM (
      SELECT key, tag FROM tagged WHERE _are_neighbours AND key BETWEEN _low AND _high
      UNION ALL SELECT key, tag FROM tagged WHERE NOT _are_neighbours AND key = ANY(_claimed)
    ) AS own HAVING count(*) > 0;
  END IF;
  _packed := array_send(_claimed || _jobs.lines || _jobs.created);
  RETURN reply(
    json_build_array(_reply, json_build_array(
      coalesce(_details, '{}'), coalesce(_tags, '[[], []]'),
      (SELECT json_object_agg(line, name) FROM lines WHERE line = ANY(_jobs.lines::int[]))
    )),
    octet_length(_packed) || _jobs.sizes, _packed || _jobs.bodies
  );
END $$;

-- Renews or starts a session, applies its worker's report, does some upkeep, and claims jobs. It gives a `Reply`, and
-- the claimed jobs beside it. An argument is NULL if the worker has nothing of its kind to say.
CREATE FUNCTION exchange(
  _session text, _number bigint, _lease bigint, _demand json, _holding bigint[], _profile text,
  _completed bigint[], _results bytea[], _settled json, _progress json, _offer_for bigint, _inbox text,
  _accepted bigint[], _accepted_under bigint
) $WRITES AS $$
DECLARE
  _now bigint := begin_write($JOBS_AREA); _is_synced boolean; _declined bigint[]; _revoked bigint[];
  _more boolean; _claim claim; _reply json;
BEGIN
  INSERT INTO sessions AS old VALUES (_session, _number, _now + _lease)
  ON CONFLICT (name) DO UPDATE SET number = _number, expires = excluded.expires WHERE old.number < _number
  RETURNING synced INTO _is_synced;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'A later exchange of the session % has overtaken this one.', _session;
  END IF;
  _declined := end_offer(_session, _accepted, _accepted_under);
  IF _declined IS NOT NULL THEN
    -- The fronts are set first, so that `requeue` wakes nobody. The claim below usually takes these jobs, and a wake-up
    -- would prompt a needless exchange. That would end the new offer early, and so decline its job too, without end.
    PERFORM extend_front(line, rank, key, _wakes => false) FROM jobs WHERE key = ANY(_declined);
    PERFORM retract_last_attempt(_session, key, history) FROM details
    WHERE key = ANY(_declined) AND history <> '' AND (load(key)).session IS DISTINCT FROM _session;
    PERFORM requeue(_session, _declined, '', _now);
  END IF;
  IF _progress IS NOT NULL THEN
    PERFORM save_progress(_session, _progress);
  END IF;
  IF _completed IS NOT NULL THEN
    PERFORM complete(_session, _completed, _results, _now);
  END IF;
  IF _settled IS NOT NULL THEN
    PERFORM settle(_session, ARRAY(SELECT json_populate_recordset(NULL::settlement, _settled)), '', _now);
  END IF;
  IF _holding IS NOT NULL THEN
    _revoked := resync(_session, _holding, _profile, _now);
    _is_synced := true;
  END IF;
  IF EXISTS (
    SELECT FROM details WHERE timer <= _now UNION ALL SELECT FROM lanes WHERE timer <= _now
    UNION ALL SELECT FROM starts WHERE until <= _now UNION ALL SELECT FROM paused_lanes WHERE until <= _now
  ) THEN
    PERFORM fire_timers(_now), expire_quotas(_now), end_pauses(_now);
  END IF;
  _more := do_chores(_now);
  IF _number % $TIDY_EVERY = 0 THEN
    PERFORM fold_tallies();
  END IF;
  IF _is_synced AND _demand IS NOT NULL THEN
    _claim := claim(_session, _now, _demand::jsonb);
    PERFORM make_offer(_session, _number, _demand::jsonb, cardinality(_claim.keys), _offer_for, _inbox, _now) WHERE _offer_for > 0;
  END IF;
  IF _declined IS NOT NULL THEN  -- Other workers must hear of any that the claim has left.
    PERFORM wake_workers(name_of(line)) FROM fronts WHERE line IN (SELECT line FROM jobs WHERE key = ANY(_declined));
  END IF;

  SELECT json_strip_nulls(json_build_object(
    'now', _now, 'stale', NOT _is_synced, 'more', _more, 'revoked', _revoked,
    'awaited', CASE WHEN _completed IS NOT NULL AND EXISTS (SELECT FROM meta WHERE watched_until > now()) THEN 'maybe' ELSE 'no' END,
    'cut', _claim.cut, 'stopped_after', _claim.stopped_after,
    'throttled', coalesce(_claim.wake, lane_timer) IS NOT NULL,
    'next_due', least(_claim.wake, lane_timer, (SELECT min(timer) FROM details), (SELECT min(until) FROM paused_lanes)),
    'next_tick', (SELECT min(due) FROM schedules),
    'has_listeners', EXISTS (SELECT FROM listeners WHERE expires > _now),
    'expired', ARRAY(SELECT name FROM sessions WHERE expires < _now)
  ))
  INTO _reply FROM (SELECT min(timer) FROM lanes) AS first (lane_timer);
  RETURN CASE WHEN _claim.keys <> '{}' THEN reply_with_jobs(_reply, _claim.keys) ELSE reply(json_build_array(_reply, NULL)) END;
END $$;

-- Renews the leases of the sessions in a JSON array of names. It never creates a session.
CREATE FUNCTION renew(_names json, _lease bigint) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA);
BEGIN
  UPDATE sessions SET expires = _now + _lease WHERE name = ANY(ARRAY(SELECT json_array_elements_text(_names)));
  RETURN reply(NULL);
END $$;

-- Requeues a bounded number of a session's jobs with `_note`, and deletes the session once it holds none. With
-- `_if_expired`, it leaves a live session alone. It gives false if another call is needed.
CREATE FUNCTION release(_session text, _note text, _if_expired boolean) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA); _keys bigint[];
BEGIN
  UPDATE sessions SET synced = false WHERE name = _session AND (expires < _now OR NOT _if_expired);
  IF FOUND THEN
    _keys := ARRAY(SELECT key FROM held WHERE session = _session ORDER BY key);
    PERFORM requeue(_session, _keys[:$JOBS_AT_ONCE], _note, _now);
    IF cardinality(_keys) > $JOBS_AT_ONCE THEN
      RETURN reply('false');
    END IF;
    DELETE FROM offers WHERE session = _session;
    DELETE FROM sessions WHERE name = _session;
  END IF;
  RETURN reply('true');
END $$;
