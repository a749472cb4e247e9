-- The work that a change of state leaves behind, which may be too much for one write: telling the job's dependants, and
-- deleting its steps and output.

-- Has the dependants of these jobs placed again, by `resolve_dependants`.
CREATE FUNCTION add_chores(_keys bigint[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO chores
  SELECT key, 0 FROM unnest(_keys) AS key, LATERAL (SELECT FROM edges WHERE parent = key LIMIT 1) AS has_dependants
  ON CONFLICT (parent) DO UPDATE SET told = 0;
END $$;

-- The parents that a job still waits for, but that have failed, been cancelled or been deleted.
CREATE VIEW dead_parents AS
SELECT parent, child FROM edges WHERE NOT met AND CASE
  WHEN (SELECT tolerant FROM details WHERE key = child) IS NULL THEN state_of(parent) IN ('failed', 'cancelled', 'deleted')
END;

-- Applies a parent's current state to one dependant, which may become ready, end, or go back to waiting. A child
-- ends if its caller is cancelled or deleted. Applying the same state twice does no harm.
CREATE FUNCTION resolve_edge(_edge edges, _state state, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _child job := load(_edge.child); _is_affected boolean;
BEGIN
  IF NOT _edge.met AND (_state IN $SUCCEEDED OR _child.tolerant AND _state NOT IN $UNFINISHED) THEN
    UPDATE edges SET met = true WHERE parent = _edge.parent AND child = _edge.child;
  END IF;
  IF _state IN ('cancelled', 'deleted') AND _child.caller = _edge.parent AND _child.state IN $UNFINISHED THEN
    PERFORM cancel(_child, _edge.parent, _now);
  ELSIF _state IN ('failed', 'cancelled', 'deleted') THEN
    _is_affected := _child.state = 'waiting' AND NOT _edge.met;
  ELSE
    _is_affected := _child.cause = _edge.parent
      OR _child.state = 'waiting' AND NOT EXISTS (SELECT FROM edges WHERE child = _edge.child AND NOT met);
  END IF;
  IF _is_affected THEN
    PERFORM place(_child, _now);
  END IF;
END $$;

-- Applies the states of the parents in `chores` to a bounded number of their dependants, and records how far it got.
-- A dependant may end as a result, and so add a chore of its own.
CREATE FUNCTION resolve_dependants(_now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _left int := $DEPENDANTS_AT_ONCE; _chore chores; _edge edges; _state state;
BEGIN
  LOOP
    SELECT * INTO _chore FROM chores WHERE parent > coalesce(_chore.parent, 0) ORDER BY parent LIMIT 1;
    EXIT WHEN NOT FOUND;
    _state := state_of(_chore.parent);
    FOR _edge IN SELECT * FROM edges WHERE parent = _chore.parent AND child > _chore.told ORDER BY child LIMIT _left LOOP
      PERFORM resolve_edge(_edge, _state, _now);
      _left := _left - 1;
    END LOOP;
    IF _left = 0 THEN
      UPDATE chores SET told = _edge.child WHERE parent = _chore.parent;
      RETURN;
    END IF;
    DELETE FROM chores WHERE parent = _chore.parent;
  END LOOP;
END $$;

-- Deletes one piece of the discarded steps, and of the output of jobs that are gone.
CREATE FUNCTION sweep_steps() RETURNS void LANGUAGE plpgsql AS $$
DECLARE _key bigint; _step record; _bytes bigint := 0; _count int := 0;
BEGIN
  FOR _key IN SELECT key FROM discarded_steps ORDER BY key LOOP
    FOR _step IN
      SELECT ctid AS step, NULL::tid AS block, octet_length(value) AS bytes FROM steps WHERE key = _key
      UNION ALL SELECT NULL, ctid, octet_length(data) FROM output WHERE key = _key AND NOT EXISTS (SELECT FROM jobs WHERE key = _key)
    LOOP
      IF _bytes >= $MAX_BATCH_BYTES OR _count >= $MAX_BATCH_JOBS THEN
        RETURN;
      END IF;
      IF _step.step IS NULL THEN
        DELETE FROM output WHERE ctid = _step.block;
      ELSE
        DELETE FROM steps WHERE ctid = _step.step;
      END IF;
      _bytes := _bytes + _step.bytes;
      _count := _count + 1;
    END LOOP;
    DELETE FROM discarded_steps WHERE key = _key;
  END LOOP;
END $$;

-- Does a bounded piece of the work that changes of state have left, and says whether there is more.
CREATE FUNCTION do_chores(_now bigint) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  IF NOT EXISTS (SELECT FROM chores UNION ALL SELECT FROM discarded_steps) THEN
    RETURN false;
  END IF;
  PERFORM resolve_dependants(_now), sweep_steps();
  RETURN EXISTS (SELECT FROM chores UNION ALL SELECT FROM discarded_steps);
END $$;
