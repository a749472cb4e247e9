-- Counters, maps, locks and logs: their stored format, and the calls on them.

-- The last `WriteId` of each recent sender.
CREATE TABLE senders (name $NAME PRIMARY KEY, number bigint NOT NULL, expires bigint NOT NULL) $CHURNS;
CREATE INDEX senders_by_expiry ON senders (expires);

-- Records a `WriteId`, and says whether it is new. A write whose id is not has been applied already.
CREATE FUNCTION is_new_write(_sender text, _number bigint, _now bigint) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  DELETE FROM senders WHERE expires < _now;
  INSERT INTO senders AS old VALUES (_sender, _number, _now + 300 * $MICRO)
  ON CONFLICT (name) DO UPDATE SET number = _number, expires = excluded.expires WHERE old.number < _number;
  RETURN FOUND;
END $$;

CREATE TABLE counters (
  "table" $NAME, "row" $NAME, numbers numeric[] NOT NULL, expires bigint NOT NULL, PRIMARY KEY ("table", "row")
) $CHURNS;
CREATE INDEX counters_by_expiry ON counters (expires);

-- Adds to rows, after deleting a bounded number of expired ones. It takes JSON: [[table, row, numbers, keep], ...].
CREATE FUNCTION add_to_counters(_sender text, _number bigint, _increments json) $WRITES AS $$
DECLARE _now bigint := begin_write($PRIMITIVES_AREA); _increment json;
BEGIN
  IF NOT is_new_write(_sender, _number, _now) THEN
    RETURN reply(NULL);
  END IF;
  DELETE FROM counters WHERE ctid = ANY(ARRAY(SELECT ctid FROM counters WHERE expires < _now LIMIT $MAX_BATCH_JOBS));
  FOR _increment IN SELECT json_array_elements(_increments) LOOP
    INSERT INTO counters AS old VALUES (
      _increment ->> 0, _increment ->> 1, ARRAY(SELECT json_array_elements_text(_increment -> 2)::numeric),
      _now + (_increment ->> 3)::bigint
    )
    ON CONFLICT ("table", "row") DO UPDATE
    SET numbers = ARRAY(SELECT unnest(old.numbers) + unnest(excluded.numbers)), expires = excluded.expires;
  END LOOP;
  RETURN reply(NULL);
END $$;

-- Gives the time, and one piece of the table's rows after the name `_after`.
CREATE FUNCTION read_counters(_table text, _after text) $READS AS $$ BEGIN
  RETURN reply(json_build_array(store_time(), (
    SELECT coalesce(json_object_agg("row", numbers), '{}')
    FROM (SELECT * FROM counters WHERE "table" = _table AND "row" > _after ORDER BY "row" LIMIT $MAX_BATCH_JOBS) AS page
  )));
END $$;

CREATE TABLE maps (
  name $NAME, key $NAME, value text NOT NULL, written bigint NOT NULL, expires bigint, fields jsonb NOT NULL DEFAULT '{}',
  PRIMARY KEY (name, key)
) $CHURNS;

-- Gives an entry a value, or else merges `_fields` into its fields, or else deletes it.
CREATE FUNCTION write_map(_name text, _key text, _value text, _keep bigint, _fields json) $WRITES AS $$
DECLARE _now bigint := begin_write($PRIMITIVES_AREA);
BEGIN
  IF _value IS NOT NULL THEN
    DELETE FROM maps WHERE name = _name AND key <> _key AND expires < _now;
    INSERT INTO maps VALUES (_name, _key, _value, _now, _now + _keep)
    ON CONFLICT (name, key) DO UPDATE SET value = _value, written = _now, expires = excluded.expires;
  ELSIF _fields IS NOT NULL THEN
    UPDATE maps SET fields = fields || _fields::jsonb WHERE name = _name AND key = _key;
  ELSE
    DELETE FROM maps WHERE name = _name AND key = _key;
  END IF;
  RETURN reply(NULL);
END $$;

CREATE FUNCTION read_map(_name text, _key text) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(json_build_array(_now, ARRAY(
    SELECT json_build_array(key, value, written, fields) FROM maps
    WHERE name = _name AND key = coalesce(_key, key) AND coalesce(expires >= _now, true)
  )));
END $$;

CREATE TABLE locks (name $NAME PRIMARY KEY, session $NAME NOT NULL);

-- Gives the lock to the session, unless one with a live lease holds it. It gives the holder, and what is left of its lease.
CREATE FUNCTION acquire_lock(_name text, _session text) $WRITES AS $$
DECLARE _now bigint := begin_write($PRIMITIVES_AREA);
BEGIN
  INSERT INTO locks AS old VALUES (_name, _session) ON CONFLICT (name) DO UPDATE SET session = _session
  WHERE NOT EXISTS (SELECT FROM sessions WHERE name = old.session AND expires >= _now);
  RETURN reply((
    SELECT json_build_array(session, coalesce((SELECT expires - _now FROM sessions WHERE name = locks.session), 0))
    FROM locks WHERE name = _name
  ));
END $$;

-- The log of events: its listeners' leases, and its chunks by the position at which each ends.
CREATE TABLE listeners (name $NAME PRIMARY KEY, expires bigint NOT NULL) $CHURNS;
CREATE TABLE events (position bigint PRIMARY KEY, text bytea NOT NULL) $CHURNS;
ALTER TABLE events ALTER text SET STORAGE EXTERNAL;

-- Starts or renews a listener's lease, or ends it with 0. The events are deleted when the last listener leaves.
-- It gives the end of the log of events, and whether the listener's previous lease was still live.
CREATE FUNCTION listen_to_events(_name text, _lease bigint) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA); _was_live boolean;
BEGIN
  PERFORM begin_write($EVENTS_AREA);
  DELETE FROM listeners WHERE expires <= _now;
  DELETE FROM events WHERE NOT EXISTS (SELECT FROM listeners WHERE name <> _name OR _lease > 0);
  DELETE FROM listeners WHERE name = _name;
  _was_live := FOUND;
  INSERT INTO listeners SELECT _name, _now + _lease WHERE _lease > 0;
  UPDATE fronts SET has_listeners = NOT has_listeners WHERE has_listeners <> EXISTS (SELECT FROM listeners);
  RETURN reply(json_build_array((SELECT coalesce(max(position), 0) FROM events), _was_live));
END $$;

-- Appends to the log of events if anybody listens, and keeps that log within its cap.
CREATE FUNCTION append_events(_text bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _now bigint := begin_write($EVENTS_AREA); _end bigint;
BEGIN
  INSERT INTO events SELECT (SELECT coalesce(max(position), 0) FROM events) + octet_length(_text), _text
  WHERE _text IS NOT NULL AND EXISTS (SELECT FROM listeners WHERE expires > _now) RETURNING position INTO _end;
  DELETE FROM events WHERE position < _end - $MAX_EVENT_LOG_BYTES;
END $$;

-- Appends a `StoredEvent` for each of these jobs, if anybody listens.
CREATE FUNCTION publish(_kind text, _keys bigint[], _now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF EXISTS (SELECT FROM listeners WHERE expires > _now) THEN
    PERFORM append_events(convert_to(string_agg(event::text, ',' ORDER BY key), 'UTF8'))
    FROM (
      SELECT _kind AS kind, _now AS time, name_of(line) AS line, key, (SELECT alias FROM details WHERE key = jobs.key)
      FROM jobs WHERE key = ANY(_keys)
    ) AS job, to_json(job) AS event;
  END IF;
END $$;

-- The other logs and their chunks. A permanent log has no expiry, and `logs_size` is the total size of the others.
CREATE TABLE logs (name $NAME PRIMARY KEY, bytes bigint NOT NULL, expires bigint) $CHURNS;
CREATE INDEX logs_by_expiry ON logs (expires);
CREATE TABLE chunks (
  log $NAME, position bigint GENERATED ALWAYS AS IDENTITY, text bytea NOT NULL, PRIMARY KEY (log, position)
) $CHURNS;
CREATE TABLE logs_size (bytes bigint NOT NULL) $CHURNS;
ALTER TABLE logs_size REPLICA IDENTITY FULL;
INSERT INTO logs_size VALUES (0);

CREATE FUNCTION drop_logs(_names text[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF _names <> '{}' THEN
    DELETE FROM chunks WHERE log = ANY(_names);
    WITH dropped AS (DELETE FROM logs WHERE name = ANY(_names) RETURNING bytes, expires)
    UPDATE logs_size SET bytes = bytes - freed
    FROM (SELECT sum(bytes) AS freed FROM dropped WHERE expires IS NOT NULL) AS total WHERE freed > 0;
  END IF;
END $$;

-- Deletes a bounded number of the logs that expire before `_until`, soonest first, until `_excess` bytes are gone.
CREATE FUNCTION evict_logs(_excess bigint, _until bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  PERFORM drop_logs(ARRAY(
    SELECT name FROM (
      SELECT name, sum(bytes) OVER (ORDER BY expires ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM logs
      WHERE expires < _until ORDER BY expires LIMIT $MAX_BATCH_JOBS
    ) AS soonest
    WHERE bytes_before < _excess
  )) WHERE _excess > 0;
END $$;

-- Appends text to a log, which then lasts at least until `_expires`. A log that expires is trimmed to its cap.
-- It gives how much the total size of those logs has grown.
CREATE FUNCTION append_chunk(_log text, _text bytea, _expires bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE _bytes bigint; _dropped bigint := 0;
BEGIN
  INSERT INTO chunks (log, text) VALUES (_log, _text);
  INSERT INTO logs AS old VALUES (_log, octet_length(_text), _expires)
  ON CONFLICT (name) DO UPDATE SET bytes = old.bytes + excluded.bytes, expires = greatest(old.expires, _expires)
  RETURNING bytes INTO _bytes;
  IF _expires IS NOT NULL AND _bytes > $MAX_LOG_BYTES THEN
    WITH dropped AS (
      DELETE FROM chunks WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM (
          SELECT ctid, sum(octet_length(text)) OVER (ORDER BY position) - octet_length(text) AS bytes_before FROM chunks WHERE log = _log
        ) AS oldest
        WHERE bytes_before < _bytes - $MAX_LOG_BYTES
      ))
      RETURNING octet_length(text) AS bytes
    )
    SELECT sum(bytes) INTO _dropped FROM dropped;
    UPDATE logs SET bytes = bytes - _dropped WHERE name = _log;
  END IF;
  RETURN CASE WHEN _expires IS NULL THEN 0 ELSE octet_length(_text) - _dropped END;
END $$;

-- Appends chunks in order, and keeps the logs within their bounds. `_chunks` is JSON: [[log, keep or null], ...].
CREATE FUNCTION append_chunks(_sender text, _number bigint, _chunks json, _texts bytea[]) $WRITES AS $$
DECLARE _now bigint := begin_write($PRIMITIVES_AREA); _chunk json; _position int := 0; _added bigint := 0; _total bigint;
BEGIN
  IF NOT is_new_write(_sender, _number, _now) THEN
    RETURN reply(NULL);
  END IF;
  FOR _chunk IN SELECT json_array_elements(_chunks) LOOP
    _position := _position + 1;
    IF _chunk ->> 0 = '$EVENTS' THEN
      PERFORM append_events(_texts[_position]);
    ELSE
      _added := _added + append_chunk(_chunk ->> 0, _texts[_position], _now + (_chunk ->> 1)::bigint);
    END IF;
  END LOOP;
  UPDATE logs_size SET bytes = bytes + _added WHERE _added <> 0;
  PERFORM evict_logs($MAX_BATCH_BYTES, _now);
  PERFORM evict_logs((SELECT bytes FROM logs_size) - $MAX_ALL_LOGS_BYTES, $NO_LIMIT);
  RETURN reply(NULL);
END $$;

-- Deletes one piece of the logs in a JSON array of names, and of the expired logs. It gives how many names it has dealt with.
CREATE FUNCTION delete_logs(_names json) $WRITES AS $$
DECLARE _now bigint := begin_write($PRIMITIVES_AREA); _piece text[];
BEGIN
  _piece := ARRAY(
    SELECT wanted FROM (
      SELECT wanted, sum(bytes) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
      FROM json_array_elements_text(_names) AS wanted LEFT JOIN LATERAL (SELECT bytes FROM logs WHERE name = wanted LIMIT 1) AS log ON true
    ) AS sized
    WHERE coalesce(bytes_before, 0) < $MAX_BATCH_BYTES
  );
  PERFORM drop_logs(_piece), evict_logs($MAX_BATCH_BYTES, _now);
  RETURN reply(to_json(cardinality(_piece)));
END $$;

-- Takes a JSON object of logs and the positions to read after. It gives the time, and a page of [log, position] with
-- the texts as blobs.
CREATE FUNCTION read_chunks(_after json) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN (
    SELECT reply_with_blobs(json_build_array(_now, coalesce(json_agg(json_build_array(log, position)), '[]')), array_agg(text))
    FROM (
      SELECT *, sum(octet_length(text)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(text) AS bytes_before
      FROM json_each_text(_after) AS wanted (log, after), LATERAL (
        (SELECT position, text FROM events WHERE wanted.log = '$EVENTS' AND position > after::bigint ORDER BY position)
        UNION ALL (
          SELECT position, text FROM chunks WHERE log = wanted.log AND position > after::bigint
            AND (SELECT coalesce(expires >= _now, true) FROM logs WHERE name = wanted.log)
          ORDER BY position
        )
      ) AS chunk
      LIMIT $MAX_BATCH_JOBS
    ) AS page
    WHERE bytes_before < $MAX_BATCH_BYTES
  );
END $$;
