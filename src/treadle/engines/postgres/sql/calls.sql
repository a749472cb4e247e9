-- What every call shares: the clock, locks, replies, commits and wake-ups.

-- How far tests have moved the clock. `advance_clock` replaces this function, so reading the time reads no table.
CREATE FUNCTION clock_offset() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT 0::bigint';

CREATE FUNCTION store_time() RETURNS bigint LANGUAGE sql
RETURN (date_part('epoch', clock_timestamp()) * 1000000)::bigint + clock_offset();

-- The first half of each of this namespace's advisory locks. The second is the area that the lock guards.
CREATE FUNCTION lock_space() RETURNS int LANGUAGE sql STABLE RETURN 'meta'::regclass::oid::int;

-- Waits until no other call is writing to this area of the namespace, and then gives the time.
CREATE FUNCTION begin_write(_area int) RETURNS bigint LANGUAGE sql
RETURN CASE WHEN pg_advisory_xact_lock(lock_space(), _area) IS NOT NULL THEN store_time() END;

-- Makes what a call returns: JSON with a value and the sizes of some blobs, a zero byte, and the blobs joined.
CREATE FUNCTION reply(_value json, _sizes int[] DEFAULT NULL, _blobs bytea DEFAULT NULL) RETURNS bytea
LANGUAGE sql STABLE AS $$
  SELECT convert_to(json_build_array(_value, coalesce(_sizes, '{}'))::text, 'UTF8') || '\x00'::bytea || coalesce(_blobs, '')
$$;

CREATE FUNCTION reply_with_blobs(_value json, _blobs bytea[]) RETURNS bytea LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (SELECT reply(_value, array_agg(octet_length(blob)), string_agg(blob, '')) FROM unnest(_blobs) AS blob);
END $$;

-- Folds the tallies, and deletes the receipts that came just before this one on its connection. Now and then, and in a
-- connection's first write, it also deletes those that other connections left behind over an hour ago.
CREATE FUNCTION tidy_up(_opened bigint, _token bigint) $WRITES AS $$ BEGIN
  PERFORM fold_tallies();
  DELETE FROM receipts WHERE opened = _opened AND token BETWEEN _token - $TIDY_EVERY AND _token - 1;
  IF _token % $TOKEN_ROUND = 0 THEN
    DELETE FROM receipts WHERE ctid = ANY(ARRAY(
      SELECT ctid FROM receipts WHERE opened < _opened - 3600::bigint * $MICRO AND written < now() - interval '1 hour'
      LIMIT $MAX_BATCH_JOBS FOR UPDATE SKIP LOCKED
    ));
  END IF;
  RETURN NULL;
END $$;

-- Commits the write that has just made `_reply`, with a receipt if it has a `_token`.
--
-- The first commit does not wait for the disk, so the lock is freed at once and many writes can share one flush. The
-- second commit is an ordinary one, and holds the reply back until both are as safe as the server is set to make them.
-- After a handover, a third commit notifies the worker. `hand_over` leaves its channel and the job's key in two settings.
-- A procedure that commits cannot have a search path of its own, so this one names its schema.
CREATE PROCEDURE finish_write(INOUT _reply bytea, _opened bigint, _token bigint)
LANGUAGE plpgsql AS $$
DECLARE
  _ignored text;  -- An assignment is quicker than PERFORM.
  _inbox text := current_setting('treadle.inbox', true);
  _handover text := current_setting('treadle.handover', true);
BEGIN
  IF _token IS NOT NULL THEN
    INSERT INTO $SCHEMA.receipts (opened, token, reply) VALUES (_opened, _token, _reply);
  END IF;
  IF _token % $TIDY_EVERY = 0 THEN
    PERFORM $SCHEMA.tidy_up(_opened, _token);
  ELSIF clock_timestamp() > statement_timestamp() + interval '1 ms' THEN  -- It may have changed many tallies.
    PERFORM $SCHEMA.fold_tallies();
  END IF;
  _ignored := set_config('synchronous_commit', 'off', true);
  COMMIT;
  _ignored := setval('$SCHEMA.flushes', 1);
  IF _handover <> '' THEN  -- The job may start only now. If a crash had undone its enqueue, it would run twice.
    COMMIT;
    _ignored := set_config('synchronous_commit', 'off', true) || pg_notify(_inbox, _handover)::text;
  END IF;
END $$;

-- Changing this sequence is the cheapest way to make a transaction wait for the disk.
CREATE SEQUENCE flushes;

-- Gives the reply of a write whose outcome is unknown, or NULL if it was not made. In that case it never will be,
-- because its receipt is now taken.
CREATE FUNCTION recall(_opened bigint, _token bigint) $WRITES AS $$
DECLARE _reply bytea;
BEGIN
  INSERT INTO receipts (opened, token) VALUES (_opened, _token)
  ON CONFLICT (opened, token) DO UPDATE SET written = now() RETURNING reply INTO _reply;
  RETURN _reply;
END $$;

-- Makes idle workers look: those that take jobs from the named line, or all of them.
CREATE FUNCTION wake_workers(_line text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  PERFORM pg_notify('$SCHEMA_NAME', 'work ' || _line), nextval('bell');
END $$;

-- Tells those who wait for results that these jobs have ended. A notification holds at most 8,000 bytes.
CREATE FUNCTION announce_ends(_keys bigint[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  PERFORM pg_notify('$SCHEMA_NAME', 'finished ' || array_to_string(_keys[first : first + 399], ' '))
  FROM generate_series(1, cardinality(_keys), 400) AS first WHERE (SELECT watched_until > now() FROM meta);
END $$;

-- Asks for `announce_ends` to be active for at least this many seconds.
CREATE FUNCTION watch(_seconds float) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  UPDATE meta SET watched_until = greatest(watched_until, now() + _seconds * interval '1 second');
  RETURN reply(NULL);
END $$;

-- Moves the store's clock on, for tests. Leases move with the clock, so no session expires.
CREATE FUNCTION advance_clock(_span bigint) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  EXECUTE format(
    'CREATE OR REPLACE FUNCTION clock_offset() RETURNS bigint LANGUAGE sql STABLE AS %L',
    format('SELECT (%s)::bigint', clock_offset() + _span)
  );
  UPDATE sessions SET expires = expires + _span;
  PERFORM wake_workers();
  RETURN reply(NULL);
END $$;

-- An index entry holds about 2,700 bytes, so a longer value is indexed by its start and its digest.
CREATE FUNCTION short(_value bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN octet_length(_value) <= $SHORT_BYTES THEN _value ELSE substr(_value, 1, $SHORT_BYTES) || sha256(_value) END
$$;

-- Gives a value that sorts after short(key) for every key with this start. No UTF-8 holds the byte FF, but a digest may.
CREATE FUNCTION end_of_range(_start bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
  SELECT _start || decode(repeat('ff', 33), 'hex')
$$;
