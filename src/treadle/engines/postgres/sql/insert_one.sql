-- Storing one job with no options, which is the most common write.

-- Gives a small job to an idle worker, or else stores it with `insert_plain`.
CREATE FUNCTION hand_over_or_insert(_name text, _priority bigint, _body bytea, _now bigint) $WRITES AS $$
DECLARE _line int := line_named(_name); _key bigint := new_key(_now);
BEGIN
  IF octet_length(_body) > $MAX_HANDED_BYTES THEN
    RETURN insert_plain(_name, _priority, ARRAY[_body]);
  ELSIF NOT hand_over(_name, _line, -_priority, _key, octet_length(_body), _now) THEN
    RETURN insert_plain(_name, _priority, ARRAY[_body]);
  END IF;
  WITH stored AS (INSERT INTO jobs VALUES (_key, _now, -_priority, _line, _body))
  INSERT INTO tally_changes VALUES ('pending', _line, 1, 0);
  PERFORM publish('enqueued', ARRAY[_key], _now);
  RETURN int8send(_key);
END $$;

-- Stores the job, commits it, and replies as `insert_plain` does. This is the only write that does not always go through
-- `finish_write`. It takes two short cuts, which together save a quarter of its time.
--
-- A job that goes behind others in its line concerns no worker, so it needs only its own rows. If the lock was free too,
-- and the caller says that the disk `_is_quick`, one ordinary commit is enough, though it keeps the lock until the flush.
--
-- A procedure that commits cannot have settings of its own, so this one makes only a lookup by a unique key. Once it has
-- the lock, only a lock on a whole table can keep it waiting, and that would stop every other write too.
CREATE PROCEDURE insert_one(
  _queue text, _task text, _priority bigint, _body bytea, _opened bigint, _token bigint, _is_quick boolean, OUT _reply bytea
) LANGUAGE plpgsql AS $$
DECLARE
  _commits_once boolean := _is_quick AND pg_try_advisory_xact_lock($SCHEMA.lock_space(), $JOBS_AREA);
  _line int;
  _key bigint;
  _now bigint;
BEGIN
  IF NOT _commits_once THEN
    PERFORM set_config('lock_timeout', $LOCK_TIMEOUT, true), $SCHEMA.begin_write($JOBS_AREA);
  END IF;
  _now := $SCHEMA.store_time();
  SELECT line INTO _line FROM $SCHEMA.fronts
  WHERE queue = _queue AND task = _task AND rank <= -_priority AND NOT has_listeners;
  IF NOT FOUND THEN
    _reply := $SCHEMA.hand_over_or_insert(_queue || E'\t' || _task, _priority, _body, _now);
    CALL $SCHEMA.finish_write(_reply, _opened, _token);
    RETURN;
  END IF;
  _key := $SCHEMA.new_key(_now);
  _reply := int8send(_key);
  WITH stored AS (
    INSERT INTO $SCHEMA.jobs VALUES (_key, _now, -_priority, _line, _body)
  ), placed AS (
    INSERT INTO $SCHEMA.places VALUES ('pending', _line, -_priority, _key, octet_length(_body))
  ), tallied AS (
    INSERT INTO $SCHEMA.tally_changes VALUES ('pending', _line, 1, 0)
  )
  INSERT INTO $SCHEMA.receipts (opened, token, reply) VALUES (_opened, _token, _reply);
  IF _token % $TIDY_EVERY = 0 THEN
    PERFORM $SCHEMA.tidy_up(_opened, _token);
  END IF;
  IF NOT _commits_once THEN
    CALL $SCHEMA.finish_write(_reply, NULL, NULL);
  END IF;
END $$;
