-- Writing what workers tell about themselves.

-- additions: [[ledger, row, numbers, keep], ...].
PROCEDURE add_to_ledgers (additions) BEGIN
  DELETE FROM $ledgers
  WHERE (ledger, name) IN (SELECT ledger, name FROM $ledgers WHERE expires < (SELECT now FROM clock) LIMIT 500);
  INSERT INTO $ledgers
  SELECT value ->> 0, value ->> 1, value -> 2, now + (value ->> 3) FROM json_each(NEW.additions), clock WHERE true
  ON CONFLICT DO UPDATE SET
    numbers = (SELECT json_group_array(value + (excluded.numbers ->> key)) FROM json_each(numbers)),
    expires = excluded.expires;
END;

PROCEDURE post (name, text, keep) BEGIN
  DELETE FROM $roster WHERE expires < (SELECT now FROM clock) AND name <> NEW.name;
  INSERT INTO $roster (name, posted, expires, text) SELECT NEW.name, now, now + NEW.keep, NEW.text FROM clock WHERE true
  ON CONFLICT DO UPDATE SET posted = excluded.posted, expires = excluded.expires, text = excluded.text;
END;

PROCEDURE leave_orders (name, orders) BEGIN
  UPDATE $roster SET orders = json_patch(orders, NEW.orders) WHERE name = NEW.name;
END;

PROCEDURE unpost (name) BEGIN
  DELETE FROM $roster WHERE name = NEW.name;
END;

PROCEDURE take_lead (name, session) BEGIN
  INSERT INTO $leaders VALUES (NEW.name, NEW.session)
  ON CONFLICT DO UPDATE SET session = excluded.session
  WHERE NOT EXISTS (SELECT 1 FROM $sessions AS live, clock WHERE live.name = $leaders.session AND expires >= now);
END;

CREATE TEMP TRIGGER leaf_added AFTER INSERT ON $leaves BEGIN
  UPDATE $journals SET bytes = bytes + octet_length(NEW.lines) WHERE name = NEW.journal;
  UPDATE $journals_size SET bytes = bytes + octet_length(NEW.lines);
END;

CREATE TEMP TRIGGER leaf_deleted AFTER DELETE ON $leaves BEGIN
  UPDATE $journals SET bytes = bytes - octet_length(OLD.lines) WHERE name = OLD.journal;
  UPDATE $journals_size SET bytes = bytes - octet_length(OLD.lines);
END;

CREATE TEMP TRIGGER journal_deleted AFTER DELETE ON $journals BEGIN
  DELETE FROM $leaves WHERE journal = OLD.name;
END;

PROCEDURE trim_journal (name, extra) BEGIN
  DELETE FROM $leaves WHERE leaf IN (
    SELECT leaf FROM (
      SELECT leaf, sum(octet_length(lines)) OVER (ORDER BY leaf) - octet_length(lines) AS bytes_before
      FROM $leaves WHERE journal = NEW.name
    )
    WHERE bytes_before < NEW.extra
  );
END;

PROCEDURE add_leaf (journal, lines, expires, most) BEGIN
  INSERT INTO $journals VALUES (NEW.journal, 0, NEW.expires)
  ON CONFLICT DO UPDATE SET expires = max(expires, excluded.expires);
  INSERT INTO $leaves (journal, lines) VALUES (NEW.journal, NEW.lines);
  INSERT INTO trim_journal SELECT name, bytes - NEW.most FROM $journals WHERE name = NEW.journal AND bytes > NEW.most;
END;

-- Removes the journals that expire first, until they make up `extra` bytes. It takes only those that expire before `until`.
PROCEDURE evict_journals (extra, until) WHEN NEW.extra > 0 BEGIN
  DELETE FROM $journals WHERE name IN (
    SELECT name FROM (
      SELECT name, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
      FROM (SELECT name, bytes FROM $journals WHERE expires < NEW.until ORDER BY expires LIMIT 1000)
    )
    WHERE bytes_before < NEW.extra
  );
END;

-- Removes the named journals, up to `piece` bytes of those that have expired, and as many as pass the budget.
PROCEDURE remove_journals (names, budget, piece) BEGIN
  DELETE FROM $journals WHERE name IN (SELECT value FROM json_each(NEW.names));
  INSERT INTO evict_journals SELECT NEW.piece, now FROM clock WHERE now > (SELECT min(expires) FROM $journals);
  INSERT INTO evict_journals SELECT bytes - NEW.budget, 9e999 FROM $journals_size;
END;

-- leaves: [[journal, lines, keep], ...].
PROCEDURE add_leaves (leaves, most, budget, piece) BEGIN
  INSERT INTO add_leaf SELECT value ->> 0, value ->> 1, now + (value ->> 2), NEW.most FROM clock, json_each(NEW.leaves);
  INSERT INTO remove_journals VALUES ('[]', NEW.budget, NEW.piece);
END;

CREATE TEMP VIEW heard (heard) AS SELECT EXISTS (SELECT 1 FROM $listeners WHERE expires > (SELECT now FROM clock));
CREATE TEMP VIEW feed_end (position) AS SELECT ifnull((SELECT max(position) FROM $feed), 0);

-- Leaves the feed's end in `reply`, with whether the lease was live.
PROCEDURE listen (name, lease) BEGIN
  DELETE FROM $listeners WHERE expires <= (SELECT now FROM clock);
  DELETE FROM $feed WHERE NOT EXISTS (SELECT 1 FROM $listeners WHERE name <> NEW.name OR NEW.lease > 0);
  DELETE FROM reply;
  INSERT INTO reply SELECT position, NEW.name IN (SELECT name FROM $listeners) FROM feed_end;
  DELETE FROM $listeners WHERE name = NEW.name;
  INSERT INTO $listeners SELECT NEW.name, now + NEW.lease FROM clock WHERE NEW.lease > 0;
END;

-- notices: JSON objects, joined by commas.
PROCEDURE add_to_feed (notices) WHEN (SELECT heard FROM heard) BEGIN
  INSERT INTO $feed SELECT position + octet_length(NEW.notices), NEW.notices FROM feed_end;
  DELETE FROM $feed WHERE position < (SELECT position FROM feed_end) - 8388608;
END;

PROCEDURE publish_job_event (kind, key, count) WHEN EXISTS (SELECT 1 FROM $listeners) BEGIN
  INSERT INTO add_to_feed
  SELECT json_object('kind', NEW.kind, 'time', now, 'line', name, 'key', key, 'count', NEW.count, 'alias', alias)
  FROM clock, $jobs CROSS JOIN $lines USING (line) WHERE key = NEW.key;
END;
