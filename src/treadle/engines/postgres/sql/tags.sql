-- Keeping the rows of `tagged` in step with their jobs.

-- Records the new state of those of the jobs that have tags, and looks again at the ends of each tag that may
-- have lost its last unfinished job. The keys are distinct, and none is below `_low` or above `_high`.
CREATE FUNCTION move_in_tags(_keys bigint[], _low bigint, _high bigint, _state state, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _tags text[];
BEGIN
  IF NOT EXISTS (SELECT FROM tagged WHERE key BETWEEN _low AND _high) THEN
    RETURN;
  ELSIF _state = 'deleted' THEN
    WITH gone AS (DELETE FROM tagged WHERE key = ANY(_keys) RETURNING tag) SELECT array_agg(DISTINCT tag) INTO _tags FROM gone;
  ELSIF _high - _low < cardinality(_keys) THEN  -- One range of the index has them all.
    WITH moved AS (UPDATE tagged SET state = tallied(_state) WHERE key BETWEEN _low AND _high AND state <> tallied(_state) RETURNING tag)
    SELECT array_agg(DISTINCT tag) INTO _tags FROM moved;
  ELSE
    WITH moved AS (UPDATE tagged SET state = tallied(_state) WHERE key = ANY(_keys) AND state <> tallied(_state) RETURNING tag)
    SELECT array_agg(DISTINCT tag) INTO _tags FROM moved;
  END IF;
  PERFORM wake_successor(name, _now) FROM unnest(_tags) AS tag, LATERAL (
    SELECT DISTINCT name FROM uniques WHERE name > E'$TAG_END\t' || tag || E'\t' AND name < E'$TAG_END\t' || tag || E'\n'
  ) AS tag_ends
  WHERE _state NOT IN $UNFINISHED;
END $$;

-- Whether any job with this tag is unfinished. The newest jobs tend to end last, so it looks at those first.
CREATE FUNCTION is_busy(_tag text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (
    SELECT true FROM tagged WHERE tag = _tag AND state <= 'pending' ORDER BY state DESC, key DESC LIMIT 1
  ) IS TRUE;
END $$;

CREATE FUNCTION tags_of(_key bigint) RETURNS json LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (SELECT json_agg(tag) FROM (SELECT tag FROM tagged WHERE key = _key ORDER BY tag) AS own);
END $$;
