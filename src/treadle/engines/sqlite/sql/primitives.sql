-- The procedures that write counters, maps, locks and logs. `primitives_schema.sql` says what each table holds.
-- Each call is atomic. A procedure gives nothing back unless its comment says so.

-- Adds to rows of counters, after deleting a bounded number of expired rows. Takes JSON: [[table, row, numbers, keep], ...].
PROCEDURE add_to_counters (increments) BEGIN
  DELETE FROM $ledgers
  WHERE (ledger, name) IN (SELECT ledger, name FROM $ledgers WHERE expires < (SELECT now FROM clock) LIMIT $COUNTERS_AT_ONCE);
  INSERT INTO $ledgers
  SELECT value ->> 0, value ->> 1, value -> 2, now + (value ->> 3) FROM json_each(NEW.increments), clock WHERE true
  ON CONFLICT DO UPDATE SET
    numbers = (SELECT json_group_array(value + (excluded.numbers ->> key)) FROM json_each(numbers)),
    expires = excluded.expires;
END;

-- Creates a map's entry or replaces its value, leaving its fields, and deletes other entries that have expired.
-- Takes the key with its map's prefix, the value, and how long to keep the entry (NULL is for good).
PROCEDURE put_map_entry (key, value, keep) BEGIN
  DELETE FROM $roster WHERE expires < (SELECT now FROM clock) AND name <> NEW.key;
  INSERT INTO $roster (name, posted, expires, text) SELECT NEW.key, now, now + NEW.keep, NEW.value FROM clock WHERE true
  ON CONFLICT DO UPDATE SET posted = excluded.posted, expires = excluded.expires, text = excluded.text;
END;

-- These triggers keep the total size of the logs that expire.
CREATE TEMP TRIGGER log_resized AFTER UPDATE OF bytes ON $journals WHEN NEW.expires < $NEVER BEGIN
  UPDATE $journals_size SET bytes = bytes + NEW.bytes - OLD.bytes;
END;

CREATE TEMP TRIGGER log_deleted AFTER DELETE ON $journals BEGIN
  UPDATE $journals_size SET bytes = bytes - OLD.bytes WHERE OLD.expires < $NEVER;
  DELETE FROM $leaves WHERE journal = OLD.name;
END;

-- Drops the oldest chunks of the named log, until at least `excess` bytes are gone.
PROCEDURE trim_log (name, excess) BEGIN
  DELETE FROM $leaves WHERE leaf IN (
    SELECT leaf FROM (
      SELECT leaf, sum(octet_length(lines)) OVER (ORDER BY leaf) - octet_length(lines) AS bytes_before
      FROM $leaves WHERE journal = NEW.name
    )
    WHERE bytes_before < NEW.excess
  );
  UPDATE $journals SET bytes = (SELECT ifnull(sum(octet_length(lines)), 0) FROM $leaves WHERE journal = NEW.name)
  WHERE name = NEW.name;
END;

-- Appends text to a log, which then lasts at least until `expires`. A log that expires is trimmed to its cap.
PROCEDURE append_chunk (log, text, expires) WHEN NEW.log <> 'events' BEGIN
  INSERT INTO $journals VALUES (NEW.log, 0, NEW.expires) ON CONFLICT DO NOTHING;
  UPDATE $journals SET bytes = bytes + octet_length(NEW.text), expires = max(expires, NEW.expires) WHERE name = NEW.log;
  INSERT INTO $leaves (journal, lines) VALUES (NEW.log, NEW.text);
  INSERT INTO trim_log SELECT name, bytes - $MAX_LOG_BYTES FROM $journals
  WHERE name = NEW.log AND bytes > $MAX_LOG_BYTES AND expires < $NEVER;
END;

-- Deletes a bounded number of the logs that expire before `until`, soonest first, until `excess` bytes are gone.
PROCEDURE evict_logs (excess, until) WHEN NEW.excess > 0 BEGIN
  DELETE FROM $journals WHERE name IN (
    SELECT name FROM (
      SELECT name, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
      FROM (SELECT name, bytes FROM $journals WHERE expires < NEW.until ORDER BY expires LIMIT $ROWS_AT_ONCE)
    )
    WHERE bytes_before < NEW.excess
  );
END;

-- Deletes the logs in a JSON array of names, then a bounded piece of the expired logs, then those that do not fit.
PROCEDURE delete_logs (names) BEGIN
  DELETE FROM $journals WHERE name IN (SELECT value FROM json_each(NEW.names));
  INSERT INTO evict_logs SELECT $MAX_BATCH_BYTES, now FROM clock WHERE now > (SELECT min(expires) FROM $journals);
  INSERT INTO evict_logs SELECT bytes - $MAX_ALL_LOGS_BYTES, $NEVER FROM $journals_size;
END;

-- Appends chunks in order, and keeps the logs within their bounds. Takes JSON: [[log, text, keep or null], ...].
PROCEDURE append_chunks (chunks) BEGIN
  INSERT INTO append_chunk SELECT value ->> 0, value ->> 1, ifnull(now + (value ->> 2), $NEVER) FROM clock, json_each(NEW.chunks);
  INSERT INTO append_events SELECT value ->> 1 FROM json_each(NEW.chunks) WHERE value ->> 0 = 'events';
  INSERT INTO delete_logs VALUES ('[]');
END;

-- Whether anybody listens to events, and the position at which the log of events ends.
CREATE TEMP VIEW has_listeners (has_listeners) AS SELECT EXISTS (SELECT 1 FROM $listeners WHERE expires > (SELECT now FROM clock));
CREATE TEMP VIEW events_end (position) AS SELECT ifnull((SELECT max(position) FROM $feed), 0);

-- Starts or renews the named listener's lease, or ends it with 0. The events are deleted when the last listener leaves.
-- Gives, in `reply`, the end of the log of events and whether the listener's previous lease was still live.
PROCEDURE listen (name, lease) BEGIN
  DELETE FROM $listeners WHERE expires <= (SELECT now FROM clock);
  DELETE FROM $feed WHERE NOT EXISTS (SELECT 1 FROM $listeners WHERE name <> NEW.name OR NEW.lease > 0);
  DELETE FROM reply;
  INSERT INTO reply SELECT position, NEW.name IN (SELECT name FROM $listeners) FROM events_end;
  DELETE FROM $listeners WHERE name = NEW.name;
  INSERT INTO $listeners SELECT NEW.name, now + NEW.lease FROM clock WHERE NEW.lease > 0;
END;

-- Appends JSON objects, joined by commas, to the log of events if anybody listens. It keeps that log within its cap.
PROCEDURE append_events (text) WHEN (SELECT has_listeners FROM has_listeners) BEGIN
  INSERT INTO $feed SELECT position + octet_length(NEW.text), NEW.text FROM events_end;
  DELETE FROM $feed WHERE position < (SELECT position FROM events_end) - $MAX_EVENT_LOG_BYTES;
END;

-- Appends one `StoredEvent` that stands for `count` jobs, whose keys run from `key` on. The first job must exist.
PROCEDURE publish_job_event (kind, key, count) WHEN EXISTS (SELECT 1 FROM $listeners) BEGIN
  INSERT INTO append_events
  SELECT json_object('kind', NEW.kind, 'time', now, 'line', name, 'key', key, 'count', NEW.count, 'alias', alias)
  FROM clock, $jobs CROSS JOIN $lines USING (line) WHERE key = NEW.key;
END;
