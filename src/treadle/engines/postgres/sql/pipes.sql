-- Pipes: their stored format, and the calls on them. Keys, ids and identities are bytes, since they may hold a zero byte.
-- A column whose name ends in `_id` holds the short() form of a value that may be too long for an index.

CREATE TABLE pipes (pipe_id bytea PRIMARY KEY, settings text NOT NULL);

CREATE TABLE members (
  key_id bytea, member_id bytea, key bytea NOT NULL, member bytea NOT NULL, PRIMARY KEY (key_id, member_id)
) $CHURNS;

CREATE TABLE pipe_claims (
  pipe_id bytea, claim_id bytea, id bytea NOT NULL, number bigint NOT NULL, job bigint, bytes bigint NOT NULL,
  members bytea[] NOT NULL, PRIMARY KEY (pipe_id, claim_id)
) $CHURNS;

-- The ids of the claims that are on their way to the jobs. The row stays, with no ids, so that its numbers keep rising.
CREATE TABLE staged_claims (pipe_id bytea PRIMARY KEY, number bigint NOT NULL, ids bytea[]) $CHURNS;

CREATE FUNCTION read_pipes() $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(SELECT settings FROM pipes)));
END $$;

-- Adds members to keys, and saves the pipe's settings. It gives how many members were new. The members of the nth key
-- are those of `_members` up to the nth of `_ends`.
CREATE FUNCTION add_members(_pipe bytea, _settings text, _keys bytea[], _ends int[], _members bytea[]) $WRITES AS $$
DECLARE _added bigint;
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  INSERT INTO members SELECT short(key), short(member), key, member
  FROM unnest(_keys) WITH ORDINALITY AS given (key, n), generate_series(coalesce(_ends[n - 1], 0) + 1, _ends[n]) AS position,
       LATERAL (SELECT _members[position] AS member) AS new
  ON CONFLICT DO NOTHING;
  GET DIAGNOSTICS _added = ROW_COUNT;
  INSERT INTO pipes VALUES (short(_pipe), _settings)
  ON CONFLICT (pipe_id) DO UPDATE SET settings = _settings WHERE pipes.settings <> _settings;
  RETURN reply(to_json(_added));
END $$;

-- Gives the first members of the keys in turn, up to `_most` of them or the one that takes it to `_most_bytes`.
-- In the first key, it starts after the member `_after`.
CREATE FUNCTION first_members(_keys bytea[], _after bytea, _most bigint, _most_bytes bigint)
RETURNS TABLE (address tid, "position" bigint, member bytea) LANGUAGE sql STABLE AS $$
  SELECT ctid, position, member FROM (
    SELECT ctid, position, member, sum(octet_length(member)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(member) AS bytes_before
    FROM unnest(_keys) WITH ORDINALITY AS wanted (key, position), LATERAL (
      SELECT ctid, member FROM members
      WHERE key_id = short(wanted.key) AND member_id >= coalesce(CASE WHEN position = 1 THEN short(_after) || '\x00'::bytea END, '')
      ORDER BY member_id LIMIT _most
    ) AS held
    LIMIT _most
  ) AS sized
  WHERE bytes_before < _most_bytes
$$;

-- Whether these keys together hold at most this many members and bytes.
CREATE FUNCTION members_fit(_keys bytea[], _most bigint, _most_bytes bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (
    SELECT count(*) <= _most AND coalesce(sum(octet_length(member)), 0) <= _most_bytes
    FROM first_members(_keys, NULL, _most + 1, _most_bytes + 1)
  );
END $$;

-- Gives the addresses of all the members of these keys if `_whole` and one change may handle them, or else of one piece.
CREATE FUNCTION members_to_change(_keys bytea[], _whole boolean) RETURNS tid[] LANGUAGE plpgsql STABLE AS $$ BEGIN
  IF _whole AND members_fit(_keys, $MAX_MEMBERS, $MAX_MEMBER_BYTES) THEN
    RETURN ARRAY(SELECT address FROM first_members(_keys, NULL, $MAX_MEMBERS, $NO_LIMIT));
  END IF;
  RETURN ARRAY(SELECT address FROM first_members(_keys, NULL, $MAX_BATCH_JOBS, $MAX_BATCH_BYTES));
END $$;

-- Gives the position of each member's key, with the members as blobs.
CREATE FUNCTION read_members(_keys bytea[], _after bytea, _most bigint, _most_bytes bigint) $READS AS $$ BEGIN
  RETURN (
    SELECT reply(coalesce(json_agg(position - 1), '[]'), array_agg(octet_length(member)), string_agg(member, ''))
    FROM first_members(_keys, _after, _most, _most_bytes)
  );
END $$;

-- Gives a page of the keys after `_after` that may start with `_prefix`, as in `scan_entries`.
CREATE FUNCTION scan_members(_prefix bytea, _after bytea) $READS AS $$
DECLARE _start bytea := substr(_prefix, 1, $SHORT_BYTES); _keys bytea[] := '{}';
BEGIN
  WHILE cardinality(_keys) < $MAX_BATCH_JOBS LOOP
    SELECT key INTO _after FROM members
    WHERE key_id >= greatest(_start, short(_after) || '\x00'::bytea) AND key_id < end_of_range(_start) ORDER BY key_id LIMIT 1;
    EXIT WHEN NOT FOUND;
    _keys := array_append(_keys, _after);
  END LOOP;
  RETURN reply_with_blobs(NULL, _keys);
END $$;

CREATE FUNCTION count_members(_keys bytea[]) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(SELECT (SELECT count(*) FROM members WHERE key_id = short(wanted)) FROM unnest(_keys) AS wanted)));
END $$;

-- Moves the members at these addresses to the key `_target`, and gives them.
CREATE FUNCTION move_to(_addresses tid[], _target bytea) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE _members bytea[];
BEGIN
  WITH moved AS (DELETE FROM members WHERE ctid = ANY(_addresses) RETURNING member) SELECT array_agg(member) INTO _members FROM moved;
  INSERT INTO members SELECT short(_target), short(member), _target, member FROM unnest(_members) AS member ON CONFLICT DO NOTHING;
  RETURN _members;
END $$;

-- Gives whether the source has more, with the moved members as blobs.
CREATE FUNCTION move_members(_source bytea, _target bytea, _whole boolean) $WRITES AS $$
DECLARE _moved bytea[];
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  _moved := move_to(members_to_change(ARRAY[_source], _whole), _target);
  RETURN reply_with_blobs(to_json(EXISTS (SELECT FROM members WHERE key_id = short(_source))), _moved);
END $$;

-- Gives NULL if the sources hold too much to copy. Otherwise it gives whether the blobs are the target's members.
CREATE FUNCTION merge_members(_target bytea, _sources bytea[]) $WRITES AS $$
DECLARE _is_listed boolean;
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  IF NOT members_fit(_sources, $MAX_MEMBERS, $MAX_MEMBER_BYTES) THEN
    RETURN reply(NULL);
  END IF;
  _is_listed := members_fit(ARRAY[_target], $MAX_MEMBERS, $MAX_BATCH_BYTES);
  INSERT INTO members SELECT short(_target), short(member), _target, member FROM first_members(_sources, NULL, $MAX_MEMBERS, $NO_LIMIT)
  ON CONFLICT DO NOTHING;
  RETURN reply_with_blobs(to_json(_is_listed), ARRAY(SELECT member FROM members WHERE _is_listed AND key_id = short(_target)));
END $$;

-- Deletes the keys' members, or one piece of them. It gives whether there were any, and whether there are more.
CREATE FUNCTION clear_members(_keys bytea[]) $WRITES AS $$
DECLARE _addresses tid[];
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  _addresses := members_to_change(_keys, true);
  DELETE FROM members WHERE ctid = ANY(_addresses);
  RETURN reply(json_build_array(FOUND, NOT members_fit(_keys, 0, 0)));
END $$;

-- Gives the addresses of those of the members that the key holds.
CREATE FUNCTION addresses_in(_key bytea, _members bytea[]) RETURNS tid[] LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN ARRAY(
    SELECT held.ctid FROM unnest(_members) AS wanted,
      LATERAL (SELECT ctid FROM members WHERE key_id = short(_key) AND member_id = short(wanted) LIMIT 1) AS held
  );
END $$;

-- Stores a claim, unless its id has one. It says whether it did.
CREATE FUNCTION add_claim(_pipe bytea, _id bytea, _number bigint, _job bigint, _members bytea[]) RETURNS boolean
LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO pipe_claims
  SELECT short(_pipe), short(_id), _id, _number, _job, coalesce(sum(octet_length(member)), 0), _members FROM unnest(_members) AS member
  ON CONFLICT DO NOTHING;
  RETURN FOUND;
END $$;

CREATE FUNCTION next_batch_number(_pipe bytea, _now bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN greatest(_now, (SELECT number + 1 FROM staged_claims WHERE pipe_id = short(_pipe)));
END $$;

CREATE FUNCTION stage_ids(_pipe bytea, _number bigint, _ids bytea[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO staged_claims SELECT short(_pipe), _number, _ids WHERE _ids <> '{}'
  ON CONFLICT (pipe_id) DO UPDATE SET number = _number, ids = _ids;
END $$;

-- Gives the number of the pipe's staged batch and how many members each of its claims has, or NULL if it has no batch.
-- The blobs are each claim's id and then its members.
CREATE FUNCTION read_staged_claims(_pipe bytea) $READS AS $$ BEGIN
  RETURN coalesce((
    WITH batch AS (
      SELECT number, listed AS id, (SELECT members FROM pipe_claims WHERE pipe_id = short(_pipe) AND claim_id = short(listed))
      FROM staged_claims, unnest(ids) AS listed WHERE pipe_id = short(_pipe)
    )
    SELECT reply_with_blobs(
      json_build_array(min(number), array_agg(coalesce(cardinality(members), 0))), ARRAY(SELECT unnest(id || members) FROM batch)
    )
    FROM batch HAVING count(*) > 0
  ), reply(NULL));
END $$;

-- Claims each offer that it can, and stages them as one batch, unless an earlier batch is staged. The members are
-- as in `add_members`.
CREATE FUNCTION stage_offers(_pipe bytea, _ids bytea[], _sources bytea[], _targets bytea[], _ends int[], _members bytea[])
$WRITES AS $$
DECLARE _now bigint := begin_write($COLLECTIONS_AREA); _number bigint; _offered bytea[]; _addresses tid[]; _accepted bytea[] := '{}';
BEGIN
  IF NOT EXISTS (SELECT FROM staged_claims WHERE pipe_id = short(_pipe) AND ids IS NOT NULL) THEN
    _number := next_batch_number(_pipe, _now);
    FOR n IN 1 .. cardinality(_ids) LOOP
      _offered := _members[coalesce(_ends[n - 1], 0) + 1 : _ends[n]];
      _addresses := addresses_in(_sources[n], _offered);
      CONTINUE WHEN cardinality(_addresses) < cardinality(_offered);
      CONTINUE WHEN NOT add_claim(_pipe, _ids[n], _number, NULL, _offered);
      PERFORM move_to(_addresses, _targets[n]);
      _accepted := array_append(_accepted, _ids[n]);
    END LOOP;
    PERFORM stage_ids(_pipe, _number, _accepted);
  END IF;
  RETURN read_staged_claims(_pipe);
END $$;

-- Gives the claims of the staged batch `_number` their jobs, and clears the batch, if it is still staged.
CREATE FUNCTION unstage_offers(_pipe bytea, _number bigint, _ids bytea[], _jobs bigint[]) $WRITES AS $$ BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  UPDATE staged_claims SET ids = NULL WHERE pipe_id = short(_pipe) AND number = _number AND ids IS NOT NULL;
  IF FOUND THEN
    FOR n IN 1 .. cardinality(_ids) LOOP
      UPDATE pipe_claims SET job = _jobs[n] WHERE pipe_id = short(_pipe) AND claim_id = short(_ids[n]) AND number = _number;
    END LOOP;
  END IF;
  RETURN reply(NULL);
END $$;

-- Gives one piece of the pipe's claims after the id `_after`. Their members count towards it only if `_with_members`.
CREATE FUNCTION first_claims(_pipe bytea, _after bytea, _with_members boolean)
RETURNS TABLE (address tid, id bytea, number bigint, job bigint, members bytea[]) LANGUAGE sql STABLE AS $$
  SELECT ctid, id, number, job, CASE WHEN _with_members THEN members END FROM (
    SELECT ctid, *, sum(bytes) OVER (ORDER BY claim_id) - bytes AS bytes_before FROM pipe_claims
    WHERE pipe_id = short(_pipe) AND claim_id >= coalesce(short(_after) || '\x00'::bytea, '') ORDER BY claim_id LIMIT $MAX_BATCH_JOBS
  ) AS sized
  WHERE NOT _with_members OR bytes_before < $MAX_BATCH_BYTES
$$;

-- Gives [number, job, how many members] for each claim of one piece. The blobs are each claim's id and then its members.
CREATE FUNCTION read_claims(_pipe bytea, _after bytea, _with_members boolean) $READS AS $$ BEGIN
  RETURN (
    WITH page AS (SELECT * FROM first_claims(_pipe, _after, _with_members))
    SELECT reply_with_blobs(
      to_json(ARRAY(SELECT json_build_array(number, job, coalesce(cardinality(members), 0)) FROM page)),
      ARRAY(SELECT unnest(id || members) FROM page)
    )
  );
END $$;

-- Ends a claim, if it is from the batch `_number`, and moves its members from `_source` to `_target`.
CREATE FUNCTION settle_claim(_pipe bytea, _id bytea, _number bigint, _source bytea, _target bytea) $WRITES AS $$
DECLARE _members bytea[];
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  DELETE FROM pipe_claims WHERE pipe_id = short(_pipe) AND claim_id = short(_id) AND number = _number RETURNING members INTO _members;
  PERFORM move_to(addresses_in(_source, _members), _target);
  RETURN reply(NULL);
END $$;

-- Deletes one piece of the pipe's claims. If it has none, it deletes the settings and the staged batch, and gives true.
CREATE FUNCTION forget_pipe(_pipe bytea) $WRITES AS $$ BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  DELETE FROM pipe_claims WHERE ctid = ANY(ARRAY(SELECT address FROM first_claims(_pipe, NULL, true)));
  IF FOUND THEN
    RETURN reply('false');
  END IF;
  DELETE FROM pipes WHERE pipe_id = short(_pipe);
  UPDATE staged_claims SET ids = NULL WHERE pipe_id = short(_pipe);
  RETURN reply('true');
END $$;

-- Stores each claim whose id has none. Those whose job is 0 become the staged batch. Members are as in `add_members`.
CREATE FUNCTION import_claims(_pipe bytea, _ids bytea[], _numbers bigint[], _jobs bigint[], _ends int[], _members bytea[])
$WRITES AS $$
DECLARE _now bigint := begin_write($COLLECTIONS_AREA); _number bigint; _is_new boolean; _staged bytea[] := '{}';
BEGIN
  _number := next_batch_number(_pipe, _now);
  FOR n IN 1 .. cardinality(_ids) LOOP
    _is_new := add_claim(
      _pipe, _ids[n], CASE _jobs[n] WHEN 0 THEN _number ELSE _numbers[n] END, nullif(_jobs[n], 0),
      _members[coalesce(_ends[n - 1], 0) + 1 : _ends[n]]
    );
    IF _is_new AND _jobs[n] = 0 THEN
      _staged := array_append(_staged, _ids[n]);
    END IF;
  END LOOP;
  PERFORM stage_ids(_pipe, _number, _staged);
  RETURN reply(NULL);
END $$;
