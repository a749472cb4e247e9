-- Priority queues: their stored format, and the calls on them.

CREATE TABLE items (
  queue $NAME,
  id bytea,  -- short(item)
  priority float NOT NULL,
  item bytea NOT NULL,
  PRIMARY KEY (queue, id)
) $CHURNS;
-- Items that share their start as well as their priority are sorted as they are read.
CREATE INDEX items_by_rank ON items (queue, priority, substr(id, 1, $SHORT_BYTES));

-- A batch on its way from a priority queue to the jobs. The row stays, with no items, so that its numbers keep rising.
CREATE TABLE staged_items (queue $NAME PRIMARY KEY, number bigint NOT NULL, priorities float[], items bytea[]) $CHURNS;

-- Gives the names of the queues. It hops from one queue to the next in the index, so it reads no items.
CREATE FUNCTION queue_names() $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(
    WITH RECURSIVE queues (name) AS (
      SELECT min(queue) FROM items UNION ALL SELECT (SELECT min(queue) FROM items WHERE queue > name) FROM queues WHERE name IS NOT NULL
    )
    SELECT name FROM queues WHERE name IS NOT NULL UNION SELECT queue FROM staged_items WHERE items IS NOT NULL ORDER BY 1
  )));
END $$;

CREATE FUNCTION push_items(_queue text, _items bytea[], _priorities float[]) $WRITES AS $$
DECLARE _added bigint;
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  INSERT INTO items SELECT _queue, short(item), priority, item FROM unnest(_items, _priorities) AS new (item, priority)
  ON CONFLICT DO NOTHING;
  GET DIAGNOSTICS _added = ROW_COUNT;
  RETURN reply(to_json(_added));
END $$;

-- Gives one piece of at most `_count` items, in order, from `_offset` places after the item `_after` with `_priority`.
-- With no such item it counts from the end of the queue, for which `_priority` must be infinite.
CREATE FUNCTION page_of_items(_queue text, _descending boolean, _priority float, _after bytea, _offset bigint, _count bigint)
RETURNS TABLE (address tid, priority float, item bytea) LANGUAGE sql STABLE AS $$
  SELECT ctid, priority, item FROM (
    SELECT *, sum(octet_length(item)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(item) AS bytes_before FROM (
      (
        SELECT ctid, priority, item FROM items
        WHERE NOT _descending AND queue = _queue
          AND (priority, substr(id, 1, $SHORT_BYTES)) >= (_priority, substr(coalesce(_after, ''), 1, $SHORT_BYTES))
          AND coalesce((priority, item) > (_priority, _after), true)
        ORDER BY priority, substr(id, 1, $SHORT_BYTES), item OFFSET _offset LIMIT _count
      ) UNION ALL (
        SELECT ctid, priority, item FROM items
        WHERE _descending AND queue = _queue
          AND (priority, substr(id, 1, $SHORT_BYTES)) <= (_priority, coalesce(substr(_after, 1, $SHORT_BYTES), decode(repeat('ff', $SHORT_BYTES), 'hex')))
          AND coalesce((priority, item) < (_priority, _after), true)
        ORDER BY priority DESC, substr(id, 1, $SHORT_BYTES) DESC, item DESC OFFSET _offset LIMIT _count
      )
    ) AS page
  ) AS sized
  WHERE bytes_before < $MAX_BATCH_BYTES
$$;

-- Gives the priorities as text, since JSON has no infinity, and the items as blobs.
CREATE FUNCTION peek_items(_queue text, _descending boolean, _priority float, _after bytea, _offset bigint, _count bigint)
$READS SET extra_float_digits = 1 AS $$ BEGIN
  RETURN (
    SELECT reply(coalesce(json_agg(priority::text), '[]'), array_agg(octet_length(item)), string_agg(item, ''))
    FROM page_of_items(_queue, _descending, _priority, _after, _offset, _count)
  );
END $$;

CREATE FUNCTION pop_items(_queue text, _descending boolean, _priority float, _count bigint) $WRITES AS $$
DECLARE _addresses tid[]; _reply bytea;
BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  SELECT array_agg(address), reply(NULL, array_agg(octet_length(item)), string_agg(item, '')) INTO _addresses, _reply
  FROM page_of_items(_queue, _descending, _priority, NULL, 0, _count);
  DELETE FROM items WHERE ctid = ANY(_addresses);
  RETURN _reply;
END $$;

CREATE FUNCTION count_items(_queue text, _low float, _high float) $READS AS $$ BEGIN
  RETURN reply(to_json((SELECT count(*) FROM items WHERE queue = _queue AND priority BETWEEN _low AND _high)));
END $$;

-- Gives the number and priorities of the queue's staged batch, with its items as blobs, or NULL if it has none.
CREATE FUNCTION read_staged_items(_queue text) $READS SET extra_float_digits = 1 AS $$ BEGIN
  RETURN coalesce((
    SELECT reply_with_blobs(json_build_array(number, priorities::text[]), items)
    FROM staged_items WHERE queue = _queue AND items IS NOT NULL
  ), reply(NULL));
END $$;

-- Moves those of the items that are still in the queue into its staged batch, unless an earlier batch is staged.
CREATE FUNCTION stage_items(_queue text, _items bytea[]) $WRITES AS $$
DECLARE _now bigint := begin_write($COLLECTIONS_AREA);
BEGIN
  IF NOT EXISTS (SELECT FROM staged_items WHERE queue = _queue AND items IS NOT NULL) THEN
    WITH found AS (
      SELECT stored.* FROM unnest(_items) AS wanted,
        LATERAL (SELECT ctid, priority, item FROM items WHERE queue = _queue AND id = short(wanted) LIMIT 1) AS stored
    ), taken AS (
      DELETE FROM items WHERE ctid = ANY(ARRAY(SELECT ctid FROM found))
    )
    INSERT INTO staged_items AS old SELECT _queue, _now, array_agg(priority), array_agg(item) FROM found HAVING count(*) > 0
    ON CONFLICT (queue) DO UPDATE SET number = greatest(old.number + 1, _now), priorities = excluded.priorities, items = excluded.items;
  END IF;
  RETURN read_staged_items(_queue);
END $$;

CREATE FUNCTION unstage_items(_queue text, _number bigint) $WRITES AS $$ BEGIN
  PERFORM begin_write($COLLECTIONS_AREA);
  UPDATE staged_items SET priorities = NULL, items = NULL WHERE queue = _queue AND number = _number;
  RETURN reply(NULL);
END $$;
