-- What users do to stored jobs and queues.

-- Takes a running job from its session, which goes out of sync so that its worker learns of the loss.
CREATE FUNCTION revoke(_job job) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF _job.state = 'processing' THEN
    PERFORM let_go(_job.session, ARRAY[_job.key]), wake_workers();
    UPDATE sessions SET synced = false WHERE name = _job.session AND synced;
  END IF;
END $$;

-- How the line starts that a cancel adds to the history of a job that this session is running.
CREATE FUNCTION interruption_by(_session text) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT '{"outcome":"interrupted","worker":' || to_json(_session)::text
$$;

-- Cancels an unfinished job. `_cause` is as in `Details`, and defaults to the job's caller if that is cancelled.
CREATE FUNCTION cancel(_job job, _cause bigint, _now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF _job.state = 'processing' THEN
    _job.history := concat(
      _job.history, interruption_by(_job.session),
      ',"started":', round(_job.claimed / 1e6, 6), ',"finished":', round(_now / 1e6, 6), E'}\n'
    );
  END IF;
  PERFORM revoke(_job), publish('cancelled', ARRAY[_job.key], _now);
  _job.state := 'cancelled';
  _job.cause := coalesce(_cause, CASE WHEN _job.caller IS NOT NULL AND state_of(_job.caller) = 'cancelled' THEN _job.caller END);
  PERFORM save(_job, _now);
END $$;

-- Lets a job run again, with `_note` added to its history. It says false if a dead parent prevents that.
CREATE FUNCTION retry(_job job, _note text, _now bigint) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  IF EXISTS (SELECT FROM dead_parents WHERE child = _job.key) THEN
    RETURN false;
  END IF;
  _job.due := NULL;
  _job.expires := NULL;
  _job.progress := NULL;
  _job.history := concat(_job.history, _note);
  PERFORM place(_job, _now);
  RETURN true;
END $$;

-- Cancels, retries or deletes those of the jobs that are in one of `_states`. It gives how many keys it has dealt with,
-- how many jobs it has changed, and whether chores are left. A call with no keys only does chores.
CREATE FUNCTION change(_action text, _keys bigint[], _states state[], _note text) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA); _key bigint; _job job; _handled int := 0; _changed int := 0; _bytes bigint := 0;
BEGIN
  FOREACH _key IN ARRAY _keys LOOP
    _job := load(_key);
    IF _job.state = ANY(_states) THEN
      EXIT WHEN _bytes >= $MAX_BATCH_BYTES;
      _bytes := _bytes + coalesce(octet_length(_job.history), 0);
      CASE _action
        WHEN 'cancel' THEN
          PERFORM cancel(_job, NULL, _now);
          _changed := _changed + 1;
        WHEN 'retry' THEN
          _changed := _changed + retry(_job, _note, _now)::int;
        WHEN 'delete' THEN
          -- Deleting a completed job before all its dependants are resolved would cancel the rest, so it must wait.
          EXIT WHEN _job.state IN $SUCCEEDED AND EXISTS (SELECT FROM chores WHERE parent = _key);
          _bytes := _bytes + _job.body_bytes + coalesce((SELECT octet_length(result) FROM places WHERE ctid = _job.place), 0);
          PERFORM revoke(_job);
          DELETE FROM kept_names WHERE name = _job.unique AND key = _key;
          _job.state := 'deleted';
          PERFORM save(_job, _now);
          _changed := _changed + 1;
      END CASE;
    END IF;
    _handled := _handled + 1;
  END LOOP;
  RETURN reply(json_build_array(_handled, _changed, do_chores(_now)));
END $$;

CREATE FUNCTION pause(_queue text, _paused boolean) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA), wake_workers();
  DELETE FROM paused WHERE queue = _queue;
  INSERT INTO paused SELECT _queue WHERE _paused;
  RETURN reply(NULL);
END $$;
