-- Offers and handovers, by which an enqueue or a signal gives its job straight to a worker's free slot. `Exchange` explains them.

-- Each session's offer. `tasks` and `queues` are those of its `Demand`, and `inbox` is the channel of its listener.
CREATE TABLE offers (
  session $NAME PRIMARY KEY,
  number bigint NOT NULL,
  ends bigint NOT NULL,
  slots int NOT NULL,  -- how many more jobs it would take
  inbox text NOT NULL,
  tasks jsonb NOT NULL,
  queues jsonb,
  had_listeners boolean NOT NULL,  -- A worker learns from an exchange that it has to publish events.
  handed bigint[] NOT NULL DEFAULT '{}'
) $CHURNS;

-- Offers the slots that a claim of `_claimed` jobs has left free.
CREATE FUNCTION make_offer(_session text, _number bigint, _demand jsonb, _claimed int, _lasts bigint, _inbox text, _now bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE _slots int := least((_demand -> 'jobs')::int - _claimed, (_demand -> 'slots')::int - _claimed, $MAX_OFFERED);
BEGIN
  IF _claimed <= $MAX_CLAIM_BEFORE_OFFER AND _slots > 0 THEN
    INSERT INTO offers VALUES (
      _session, _number, _now + least(_lasts, CASE WHEN _claimed > 0 THEN $BUSY_OFFER_LASTS END), _slots, _inbox,
      _demand -> 'tasks', nullif(_demand -> 'queues', 'null'), EXISTS (SELECT FROM listeners WHERE expires > _now)
    );
  END IF;
END $$;

-- Ends the session's offer, and gives the jobs that were handed over under it and have not been accepted.
CREATE FUNCTION end_offer(_session text, _accepted bigint[], _accepted_under bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE _declined bigint[];
BEGIN
  DELETE FROM offers WHERE session = _session
  RETURNING ARRAY(SELECT key FROM unnest(handed) AS key WHERE number <> _accepted_under OR key <> ALL(_accepted)) INTO _declined;
  RETURN nullif(_declined, '{}');
END $$;

-- Claims a job for a worker that has offered a slot, and says whether there was one. It never passes over a job
-- that is waiting in the same queue. The caller writes the job's other rows, and `finish_write` notifies the worker.
CREATE FUNCTION hand_over(_name text, _line int, _rank bigint, _key bigint, _bytes int, _now bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE _queue $NAME := split_part(_name, E'\t', 1); _offer record; _ignored text;
BEGIN
  SELECT ctid, session, number, inbox INTO _offer FROM offers
  WHERE slots > 0 AND ends >= _now AND (SELECT synced FROM sessions WHERE name = session)
    -- The worker takes this queue and this task, and the task has no gate, such as a limit.
    AND coalesce(queues ? _queue, true) AND tasks -> split_part(_name, E'\t', 2) = '{}'
    -- A listener holds a lock that is named after its inbox, until the server sees its connection close.
    AND NOT pg_try_advisory_xact_lock(hashtextextended(inbox, 0))
    AND (had_listeners OR NOT EXISTS (SELECT FROM listeners WHERE expires > _now))
    AND NOT EXISTS (SELECT FROM fronts WHERE queue = _queue) AND NOT EXISTS (SELECT FROM paused WHERE queue = _queue)
  ORDER BY slots DESC LIMIT 1;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  WITH claimed AS (
    INSERT INTO claims VALUES (_key >> $BLOCK_BITS, _rank, _now, _line, _offer.session, ARRAY[_key], ARRAY[_bytes])
  )
  UPDATE offers SET slots = slots - 1, handed = handed || _key, ends = least(ends, _now + $BUSY_OFFER_LASTS) WHERE ctid = _offer.ctid;
  _ignored := set_config('treadle.inbox', _offer.inbox, true) || set_config('treadle.handover', _key::text, true);
  RETURN true;
END $$;

-- Makes a scheduled job due, and hands it to a worker if it is small and nothing else could hold it back.
CREATE FUNCTION wake_job(_job job, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  _job.due := _now;
  IF num_nonnulls(_job.lane, _job.unique, _job.expires) > 0
    OR _job.body_bytes > $MAX_HANDED_BYTES OR octet_length(_job.history) > $MAX_HANDED_HISTORY THEN
    PERFORM place(_job, _now);
  ELSIF hand_over(name_of(_job.line), _job.line, _job.rank, _job.key, bytes_of(_job), _now) THEN
    WITH unplaced AS (
      DELETE FROM places WHERE ctid = _job.place
    ), tallied AS (
      INSERT INTO tally_changes VALUES ('scheduled', _job.line, -1, 0), ('pending', _job.line, 1, 0)
    )
    UPDATE details SET due = _now, timer = NULL WHERE key = _job.key;
    PERFORM move_in_tags(ARRAY[_job.key], _job.key, _job.key, 'processing', _now);
  ELSE
    PERFORM place(_job, _now);
  END IF;
END $$;

-- Gives those of the jobs that were handed to a worker with this inbox, under an offer that has not yet ended.
CREATE FUNCTION read_handovers(_inbox text, _keys bigint[]) $READS AS $$ BEGIN
  RETURN (
    SELECT reply(
      coalesce(json_agg(json_build_array(session, number, key, created, name, details)), '[]'),
      array_agg(octet_length(body)), string_agg(body, '')
    )
    FROM (
      SELECT session, number, key, created, name, body, (
        SELECT jsonb_strip_nulls(to_jsonb(details) || jsonb_build_object('tags', tags_of(key))) FROM details WHERE key = jobs.key
      ) AS details
      FROM offers, jobs JOIN lines USING (line)
      WHERE inbox = _inbox AND key = ANY(_keys) AND array_position(handed, key) IS NOT NULL ORDER BY key
    ) AS found
  );
END $$;
