-- Keys and values: their stored format, and the calls on them. Lifetimes are in milliseconds, and NULL means for good.
-- Keys are stored as bytes, since they may hold a zero byte and text cannot.

CREATE TABLE entries (
  space smallint,  -- the space's position in SPACES
  id bytea,        -- short(key)
  key bytea NOT NULL,
  value bytea NOT NULL,
  expires bigint,
  PRIMARY KEY (space, id)
) $CHURNS;
ALTER TABLE entries ALTER value SET STORAGE EXTERNAL;
CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires IS NOT NULL;

-- Gives the key's entry, unless it is missing or has expired.
CREATE FUNCTION live_entry(_space int, _key bytea, _now bigint) RETURNS TABLE (address tid, value bytea, expires bigint)
LANGUAGE sql STABLE AS $$
  SELECT ctid, value, expires FROM entries WHERE space = _space AND id = short(_key) AND coalesce(expires > _now, true) LIMIT 1
$$;

-- Gives as many of the first keys as make one piece, going by the values that they have now.
CREATE FUNCTION keys_in_piece(_space int, _keys bytea[]) RETURNS bytea[] LANGUAGE plpgsql STABLE AS $$ BEGIN
  IF cardinality(_keys) <= 1 THEN
    RETURN _keys;
  END IF;
  RETURN ARRAY(
    SELECT wanted FROM (
      SELECT wanted, sum(octet_length(value)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
      FROM unnest(_keys) AS wanted LEFT JOIN live_entry(_space, wanted, 0) ON true
    ) AS sized
    WHERE coalesce(bytes_before, 0) < $MAX_BATCH_BYTES
  );
END $$;

-- Begins a write by deleting a piece of the expired keys, so that they cannot pile up. It gives the time.
CREATE FUNCTION begin_entries_write() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE _now bigint := begin_write($KEYSPACE_AREA);
BEGIN
  IF EXISTS (SELECT FROM entries WHERE expires <= _now) THEN
    DELETE FROM entries WHERE ctid = ANY(ARRAY(
      SELECT ctid FROM (
        SELECT ctid, sum(octet_length(value)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(value) AS bytes_before
        FROM entries WHERE expires <= _now LIMIT 2 * $MAX_BATCH_JOBS
      ) AS expired
      WHERE bytes_before < $MAX_BATCH_BYTES
    ));
  END IF;
  RETURN _now;
END $$;

CREATE FUNCTION put_entry(_space int, _key bytea, _value bytea, _expires bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO entries VALUES (_space, short(_key), _key, _value, _expires)
  ON CONFLICT (space, id) DO UPDATE SET value = _value, expires = _expires;
END $$;

-- Gives the values of one piece of the keys, as blobs.
CREATE FUNCTION read_entries(_space int, _keys bytea[]) $READS AS $$
DECLARE _now bigint := store_time(); _piece bytea[] := keys_in_piece(_space, _keys);
BEGIN
  RETURN (
    SELECT reply(NULL, array_agg(octet_length(value)), string_agg(value, ''))
    FROM unnest(_piece) AS wanted LEFT JOIN live_entry(_space, wanted, _now) ON true
  );
END $$;

-- Writes one piece of the keys, and gives how many that was. A lifetime of 0 stands for none.
CREATE FUNCTION write_entries(_space int, _keys bytea[], _values bytea[], _lifetimes bigint[]) $WRITES AS $$
DECLARE _now bigint := begin_entries_write(); _count int := cardinality(keys_in_piece(_space, _keys));
BEGIN
  PERFORM put_entry(_space, _keys[n], _values[n], _now + nullif(_lifetimes[n], 0) * 1000) FROM generate_series(1, _count) AS n;
  RETURN reply(to_json(_count));
END $$;

-- Deletes one piece of the keys. It gives how many it has dealt with, and whether any of those existed.
CREATE FUNCTION delete_entries(_space int, _keys bytea[]) $WRITES AS $$
DECLARE _now bigint := begin_entries_write(); _piece bytea[] := keys_in_piece(_space, _keys);
BEGIN
  DELETE FROM entries WHERE ctid = ANY(ARRAY(SELECT address FROM unnest(_piece) AS wanted, live_entry(_space, wanted, _now)));
  RETURN reply(json_build_array(cardinality(_piece), FOUND));
END $$;

CREATE FUNCTION read_lifetimes(_space int, _keys bytea[]) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT CASE WHEN address IS NULL THEN $MISSING ELSE coalesce((expires - _now + 999) / 1000, $FOREVER) END
    FROM unnest(_keys) AS wanted LEFT JOIN live_entry(_space, wanted, _now) ON true
  )));
END $$;

CREATE FUNCTION expire_entry(_space int, _key bytea, _lifetime bigint) $WRITES AS $$
DECLARE _now bigint := begin_entries_write();
BEGIN
  UPDATE entries SET expires = _now + _lifetime * 1000 WHERE ctid = (SELECT address FROM live_entry(_space, _key, _now));
  RETURN reply(to_json(FOUND));
END $$;

CREATE FUNCTION swap_entry(_space int, _key bytea, _old bytea, _new bytea, _lifetime bigint) $WRITES AS $$
DECLARE _now bigint := begin_entries_write();
BEGIN
  PERFORM put_entry(_space, _key, _new, _now + _lifetime * 1000)
  WHERE (SELECT value FROM live_entry(_space, _key, _now)) IS NOT DISTINCT FROM _old;
  RETURN reply(to_json(FOUND));
END $$;

-- Adds to a counter and gives the sum, or gives NULL if the value is no counter or the sum does not fit in 64 bits.
-- The comparison with the byte 80 is `is_counter` from `engines/keyspace.py`.
CREATE FUNCTION incr_entry(_space int, _key bytea, _amount numeric, _lifetime bigint) $WRITES AS $$
DECLARE _now bigint := begin_entries_write(); _value bytea; _expires bigint; _sum numeric;
BEGIN
  SELECT value, expires INTO _value, _expires FROM live_entry(_space, _key, _now);
  IF NOT FOUND THEN
    _value := '0';
    _expires := _now + _lifetime * 1000;
  END IF;
  _sum := CASE WHEN _value < '\x80' THEN convert_from(_value, 'UTF8')::numeric + _amount END;
  IF _sum BETWEEN -$NO_LIMIT - 1 AND $NO_LIMIT THEN
    PERFORM put_entry(_space, _key, convert_to(_sum::text, 'UTF8'), _expires);
    RETURN reply(to_json(_sum));
  END IF;
  RETURN reply(NULL);
END $$;

-- Gives the first `_limit` keys after `_after` that may start with `_prefix`, as blobs. Only the indexed start of a long
-- prefix is compared.
CREATE FUNCTION scan_entries(_space int, _prefix bytea, _after bytea, _limit int) $READS AS $$
DECLARE _now bigint := store_time(); _start bytea := substr(_prefix, 1, $SHORT_BYTES);
BEGIN
  RETURN reply_with_blobs(NULL, ARRAY(
    SELECT key FROM entries
    WHERE space = _space AND id >= greatest(_start, short(_after) || '\x00'::bytea) AND id < end_of_range(_start)
      AND coalesce(expires > _now, true)
    ORDER BY id LIMIT _limit
  ));
END $$;

CREATE FUNCTION count_entries(_space int) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(to_json((SELECT count(*) FROM entries WHERE space = _space AND coalesce(expires > _now, true))));
END $$;
