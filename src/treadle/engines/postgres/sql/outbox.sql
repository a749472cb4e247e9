-- Jobs and steps that users write in their own transactions. Those calls take none of the store's locks and read none
-- of its rows, so an open transaction holds up nobody, whatever its isolation level.

-- Tells this schema from every other, including a copy of it in another database. It reads no table, because a
-- transaction's snapshot may be older than the schema.
DO $$ BEGIN
  EXECUTE format(
    'CREATE FUNCTION identity() RETURNS text LANGUAGE sql STABLE AS %L',
    format('SELECT %L || current_database()', gen_random_uuid() || ' ')
  );
END $$;

-- Committed jobs that have yet to be moved into the store. `job` is an `OutboxJob`.
CREATE TABLE outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, job bytea NOT NULL) $CHURNS;
ALTER TABLE outbox ALTER job SET STORAGE EXTERNAL;

-- The one batch of the outbox's rows that is being moved. With no `ids` there is none, and the row keeps its number.
-- `store` identifies the store that the outbox feeds.
CREATE TABLE outbox_batch (number bigint NOT NULL, store text, staged timestamptz, ids bigint[]) $CHURNS;
ALTER TABLE outbox_batch REPLICA IDENTITY FULL;
INSERT INTO outbox_batch VALUES (0);

-- It is 1 while workers wait to be notified of new rows, and 0 while they poll. A transaction that notifies cannot share
-- its flush to disk with others, so a busy outbox is polled. A sequence shows its value to every snapshot at once.
CREATE SEQUENCE outbox_is_idle MINVALUE 0 START 1;

-- Adds jobs to the outbox, in the user's transaction. It gives NULL if this is not the schema that the caller means.
CREATE FUNCTION add_to_outbox(_identity text, _jobs bytea[], _may_notify boolean) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  IF _identity <> $SCHEMA.identity() THEN
    RETURN NULL;
  END IF;
  INSERT INTO $SCHEMA.outbox (job) SELECT unnest(_jobs);
  PERFORM pg_notify('$SCHEMA_NAME', 'work $OUTBOX') FROM $SCHEMA.outbox_is_idle WHERE _may_notify AND last_value = 1;
  RETURN true;
END $$;

-- Gives the schema's identity, the ids of the outbox's oldest and newest rows, and whether new ones are announced.
CREATE FUNCTION read_outbox() $READS AS $$ BEGIN
  RETURN (SELECT reply(json_build_array(identity(), min(id), max(id), (SELECT last_value = 1 FROM outbox_is_idle))) FROM outbox);
END $$;

CREATE FUNCTION announce_outbox(_wanted boolean) $WRITES AS $$ BEGIN
  RETURN reply(to_json(setval('outbox_is_idle', _wanted::int)));
END $$;

-- Gives the number of the staged batch, with its jobs as blobs, after making one from the oldest rows if there is none.
-- It gives NULL if the outbox is empty, if another caller staged the batch less than `_patience` seconds ago, or if the
-- outbox feeds another store. Only a worker's call turns the outbox to a new store.
-- Numbers are MAX_BATCH_JOBS apart, so that each job of a batch can have one of its own.
CREATE FUNCTION stage_outbox(_store text, _is_worker boolean, _patience float) $WRITES AS $$
DECLARE _now bigint := begin_write($OUTBOX_AREA); _batch outbox_batch;
BEGIN
  SELECT * INTO _batch FROM outbox_batch;
  IF _batch.store <> _store AND NOT _is_worker THEN
    _batch.ids := NULL;
  ELSIF _batch.ids IS NULL THEN
    _batch.number := greatest(_now, _batch.number + $MAX_BATCH_JOBS);
    SELECT array_agg(id) INTO _batch.ids FROM (
      SELECT id, sum(octet_length(job)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - octet_length(job) AS bytes_before
      FROM outbox ORDER BY id LIMIT $MAX_BATCH_JOBS
    ) AS oldest
    WHERE bytes_before < $MAX_BATCH_BYTES;
  ELSIF _batch.staged BETWEEN clock_timestamp() - _patience * interval '1 second' AND clock_timestamp() THEN
    _batch.ids := NULL;
  END IF;
  IF _batch.ids IS NULL THEN
    RETURN reply(NULL);
  END IF;
  UPDATE outbox_batch SET number = _batch.number, store = _store, staged = clock_timestamp(), ids = _batch.ids;
  RETURN reply_with_blobs(to_json(_batch.number), ARRAY(SELECT job FROM outbox WHERE id = ANY(_batch.ids) ORDER BY id));
END $$;

-- Deletes the staged batch and its rows, if it has this number.
CREATE FUNCTION unstage_outbox(_number bigint) $WRITES AS $$
DECLARE _ids bigint[];
BEGIN
  PERFORM begin_write($OUTBOX_AREA);
  SELECT ids INTO _ids FROM outbox_batch WHERE number = _number;
  DELETE FROM outbox WHERE id = ANY(_ids);
  UPDATE outbox_batch SET ids = NULL WHERE number = _number;
  RETURN reply(NULL);
END $$;

-- Steps that were saved in users' transactions. `attempts` has each attempt that has come past the step. A rollback
-- undoes that too, so an attempt that repeats a transaction may use the step's name again.
CREATE TABLE transaction_steps (
  key bigint, name $NAME, attempts bigint[] NOT NULL, value bytea, saved timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (key, name)
) $CHURNS;

-- Takes a step for an attempt, in the user's transaction. If another owner of the job is in the middle of that step, it
-- waits for that owner's transaction to end. It gives whether the step is 'new', 'saved', or 'used' by this attempt
-- already, with any value as a blob. It gives NULL if this is not the schema that the caller means.
CREATE FUNCTION begin_step(_identity text, _key bigint, _name text, _attempt bigint) RETURNS bytea LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
DECLARE _step transaction_steps;
BEGIN
  IF _identity <> identity() THEN
    RETURN NULL;
  END IF;
  INSERT INTO transaction_steps AS old VALUES (_key, _name, ARRAY[_attempt])
  ON CONFLICT (key, name) DO UPDATE SET attempts = old.attempts || _attempt WHERE _attempt <> ALL(old.attempts)
  RETURNING * INTO _step;
  RETURN reply_with_blobs(
    to_json(CASE WHEN NOT FOUND THEN 'used' WHEN cardinality(_step.attempts) = 1 THEN 'new' ELSE 'saved' END), ARRAY[_step.value]
  );
END $$;

-- Saves a step's value, and says whether the step had been begun. An UPDATE would have to search for the row, and the
-- lock that a search takes could fail other SERIALIZABLE transactions.
CREATE FUNCTION finish_step(_key bigint, _name text, _value bytea) RETURNS boolean LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
DECLARE _was_begun boolean;
BEGIN
  INSERT INTO transaction_steps VALUES (_key, _name, '{}') ON CONFLICT (key, name) DO UPDATE SET value = _value
  RETURNING value IS NOT NULL INTO _was_begun;
  RETURN _was_begun;
END $$;

-- Gives a page of the keys of jobs that have a step which is older than this many seconds.
CREATE FUNCTION jobs_with_old_steps(_after bigint, _seconds float) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT DISTINCT key FROM transaction_steps WHERE key > _after AND saved < now() - _seconds * interval '1 second'
    ORDER BY key LIMIT $MAX_BATCH_JOBS
  )));
END $$;

CREATE FUNCTION delete_transaction_steps(_keys bigint[]) $WRITES AS $$ BEGIN
  DELETE FROM transaction_steps
  WHERE ctid = ANY(ARRAY(SELECT ctid FROM transaction_steps WHERE key = ANY(_keys) FOR UPDATE SKIP LOCKED));
  RETURN reply(NULL);
END $$;
