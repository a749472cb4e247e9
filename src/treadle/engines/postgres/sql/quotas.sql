-- The limits on running jobs, rates and ordered lanes, as a claim applies them.

-- A `Quota`. The name of a lane's quota ends with a tab and the lane.
CREATE TYPE quota AS (name $NAME, running int, rate int, period bigint, ordered boolean);

-- Reads a gate's limit, or with a `_lane` its limit for that lane. Jobs that have no lane share the lane ''.
CREATE FUNCTION quota_of(_limit jsonb, _lane text DEFAULT NULL) RETURNS quota LANGUAGE sql IMMUTABLE AS $$
  SELECT (
    _limit ->> 'name' || coalesce(E'\t' || _lane, ''), (_limit -> 'running')::int, (_limit -> 'rate')::int,
    (_limit -> 'period')::bigint, _limit ? 'ordered'
  )::quota
$$;

-- Gives the limit that a gate has for one lane.
CREATE FUNCTION lane_limit_in(_gate jsonb, _lane text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(_gate -> 'lanes' -> _lane, _gate -> 'lane_limit')
$$;

-- Gives NULL if the quota has room for this job, 0 if another job must end first, and otherwise the time at which the
-- rate allows a start.
CREATE FUNCTION wait_for(_quota quota, _key bigint, _now bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN
  -- Each query has a branch to itself, since one expression would set up all three at every call.
  IF _quota.ordered THEN
    IF (SELECT key FROM heads WHERE quota = _quota.name) <> _key THEN
      RETURN 0;
    END IF;
  END IF;
  IF _quota.running IS NOT NULL THEN
    IF (SELECT count(*) FROM holds WHERE quota = _quota.name) >= _quota.running THEN
      RETURN 0;
    END IF;
  END IF;
  IF _quota.rate IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN (
    SELECT nullif(greatest(until, _now), _now) FROM starts
    WHERE quota = _quota.name AND number = (SELECT max(number) FROM starts WHERE quota = _quota.name) - _quota.rate + 1
  );
END $$;

-- Does what `wait_for` does, for a quota that holds back a whole line. If another job must end first, it notes that.
CREATE FUNCTION line_wait_for(_quota quota, _key bigint, _now bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE _wait bigint := wait_for(_quota, _key, _now);
BEGIN
  IF _wait = 0 THEN
    INSERT INTO awaited_quotas VALUES (_quota.name) ON CONFLICT DO NOTHING;
  END IF;
  RETURN _wait;
END $$;

-- Counts a job that is being claimed against a quota.
CREATE FUNCTION acquire(_quota quota, _session text, _key bigint, _now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF _quota.running IS NOT NULL THEN
    INSERT INTO holds VALUES (_key, _session, _quota.name) ON CONFLICT DO NOTHING;
  END IF;
  IF _quota.rate IS NOT NULL THEN
    INSERT INTO starts
    VALUES (_quota.name, coalesce((SELECT max(number) FROM starts WHERE quota = _quota.name), 0) + 1, _now + _quota.period);
  END IF;
  IF _quota.ordered THEN
    INSERT INTO heads VALUES (_key, _quota.name) ON CONFLICT DO NOTHING;
  END IF;
END $$;

-- Frees the quotas that the session holds for these jobs.
CREATE FUNCTION free_holds(_session text, _keys bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _quotas text[];
BEGIN
  IF EXISTS (SELECT FROM holds) THEN
    WITH freed AS (DELETE FROM holds WHERE key = ANY(_keys) AND session = _session RETURNING quota)
    SELECT array_agg(quota) INTO _quotas FROM freed;
    PERFORM unpark(_quotas);
  END IF;
END $$;

-- Forgets a start that counts against a quota until `_until`, because its job never began, and closes the gap.
CREATE FUNCTION forget_start(_quota text, _until bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _number bigint := (SELECT number FROM starts WHERE quota = _quota AND until = _until ORDER BY number DESC LIMIT 1);
BEGIN
  DELETE FROM starts WHERE quota = _quota AND number = _number;
  UPDATE starts SET number = number - 1 WHERE quota = _quota AND number > _number;
  PERFORM unpark(ARRAY[_quota]), wake_workers();  -- A line that waits for a rate is not in `awaited_quotas`.
END $$;

-- Unparks a bounded number of the lanes whose wait for a rate is over, and deletes starts that no longer count.
CREATE FUNCTION expire_quotas(_now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE lanes SET parked = NULL, timer = NULL
  WHERE ctid = ANY(ARRAY(SELECT ctid FROM lanes WHERE timer <= _now LIMIT $MAX_BATCH_JOBS));
  DELETE FROM starts WHERE ctid = ANY(ARRAY(SELECT ctid FROM starts WHERE until <= _now LIMIT $MAX_BATCH_JOBS));
END $$;
