-- Views and procedures for shared state.

CREATE TEMP VIEW live_entries AS
SELECT space, key, expires,
       ifnull(value, (SELECT value FROM $large_values WHERE space = entry.space AND key = entry.key)) AS value
FROM $entries AS entry WHERE expires IS NULL OR expires > (SELECT now FROM clock);

CREATE TEMP TRIGGER large_entry_deleted AFTER DELETE ON $entries WHEN OLD.value IS NULL BEGIN
  DELETE FROM $large_values WHERE space = OLD.space AND key = OLD.key;
END;

PROCEDURE put_entry (space, key, value, lifetime) BEGIN
  DELETE FROM $large_values WHERE space = NEW.space AND key = NEW.key;
  INSERT INTO $large_values SELECT NEW.space, NEW.key, NEW.value WHERE length(NEW.value) > $LARGE_VALUE_BYTES;
  INSERT INTO $entries VALUES (
    NEW.space, NEW.key,
    iif(NEW.lifetime, (SELECT now FROM clock) + 1000 * NEW.lifetime, NULL), iif(length(NEW.value) > $LARGE_VALUE_BYTES, NULL, NEW.value)
  )
  ON CONFLICT DO UPDATE SET expires = excluded.expires, value = excluded.value;
END;

-- Replies 1 if it wrote.
PROCEDURE swap_entry (space, key, old, value, lifetime) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key) SELECT 1 WHERE (SELECT value FROM live_entries WHERE space = NEW.space AND key = NEW.key) IS NEW.old;
  INSERT INTO put_entry SELECT NEW.space, NEW.key, NEW.value, NEW.lifetime FROM reply;
END;

-- Replies the new count, or nothing. A sum that overflows becomes a real.
PROCEDURE incr (space, key, amount, lifetime) BEGIN
  DELETE FROM reply;
  DELETE FROM $entries WHERE space = NEW.space AND key = NEW.key AND expires <= (SELECT now FROM clock);
  INSERT OR IGNORE INTO $entries SELECT NEW.space, NEW.key, now + 1000 * NEW.lifetime, x'30' FROM clock;
  INSERT INTO reply (key)
  SELECT CAST(value AS INTEGER) + NEW.amount FROM $entries
  WHERE space = NEW.space AND key = NEW.key AND value < x'80' AND typeof(CAST(value AS INTEGER) + NEW.amount) = 'integer';
  UPDATE $entries SET value = CAST((SELECT key FROM reply) AS BLOB)
  WHERE space = NEW.space AND key = NEW.key AND EXISTS (SELECT 1 FROM reply);
END;

-- Removes the first `count` keys. Replies 1 if any are left.
PROCEDURE clear_entries (space, count) BEGIN
  DELETE FROM $entries
  WHERE space = NEW.space AND key IN (SELECT key FROM $entries WHERE space = NEW.space ORDER BY key LIMIT (SELECT NEW.count));
  DELETE FROM reply;
  INSERT INTO reply (key) SELECT EXISTS (SELECT 1 FROM $entries WHERE space = NEW.space);
END;

-- Items or members that a procedure has to tell of, in rowid order.
CREATE TEMP TABLE taken (item, priority);

PROCEDURE stage_batch (kind, name, batch) WHEN NEW.batch <> '[]' BEGIN
  INSERT INTO $staged SELECT NEW.kind, NEW.name, now, NEW.batch FROM clock WHERE true
  ON CONFLICT DO UPDATE SET number = max(number + 1, excluded.number), batch = excluded.batch;
END;

PROCEDURE pop_items (queue, count, descending) BEGIN
  DELETE FROM taken;
  INSERT INTO taken (item) SELECT item FROM $items WHERE queue = NEW.queue AND NEW.descending
  ORDER BY priority DESC, item DESC LIMIT (SELECT NEW.count);
  INSERT INTO taken (item) SELECT item FROM $items WHERE queue = NEW.queue AND NOT NEW.descending
  ORDER BY priority, item LIMIT (SELECT NEW.count);
  DELETE FROM $items WHERE queue = NEW.queue AND item IN (SELECT item FROM taken);
END;

PROCEDURE stage_items (queue, spans, items)
WHEN NOT EXISTS (SELECT 1 FROM $staged WHERE kind = 'queue' AND name = NEW.queue AND batch IS NOT NULL) BEGIN
  DELETE FROM taken;
  INSERT INTO taken
  SELECT item, priority FROM json_each(NEW.spans) CROSS JOIN $items
  ON queue = NEW.queue AND item = ifnull(substr(NEW.items, (value >> $SPAN_BITS) + 1, value & $SPAN_MASK), x'');
  DELETE FROM $items WHERE queue = NEW.queue AND item IN (SELECT item FROM taken);
  INSERT INTO stage_batch SELECT 'queue', NEW.queue, json_group_array(json_array(hex(item), priority)) FROM taken;
END;

-- spans: {key: [span in `members`, ...]}. Replies how many were new.
PROCEDURE add_members (identity, settings, spans, members) BEGIN
  DELETE FROM reply;
  INSERT OR IGNORE INTO $members
  SELECT sets.key, ifnull(substr(NEW.members, (span.value >> $SPAN_BITS) + 1, span.value & $SPAN_MASK), x'')
  FROM json_each(NEW.spans) AS sets, json_each(sets.value) AS span;
  INSERT INTO reply (key) VALUES (changes());
  INSERT OR REPLACE INTO $pipes SELECT NEW.identity, NEW.settings
  WHERE NEW.settings IS NOT (SELECT settings FROM $pipes WHERE identity = NEW.identity);
END;

PROCEDURE forget_pipe (identity) BEGIN
  DELETE FROM $pipes WHERE identity = NEW.identity;
  DELETE FROM $pipe_claims WHERE pipe = NEW.identity;
  UPDATE $staged SET batch = NULL WHERE kind = 'pipe' AND name = NEW.identity;
END;

-- Moves the members in `taken`.
PROCEDURE move_taken (source, target) BEGIN
  DELETE FROM $members WHERE key = NEW.source AND member IN (SELECT item FROM taken);
  INSERT OR IGNORE INTO $members SELECT NEW.target, item FROM taken;
END;

-- Moves up to `count` members, or none if that is NULL. Replies `count`.
PROCEDURE move_members (source, target, count) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key) VALUES (NEW.count);
  DELETE FROM taken;
  INSERT INTO taken (item) SELECT member FROM $members WHERE key = NEW.source LIMIT (SELECT ifnull(NEW.count, 0));
  INSERT INTO move_taken VALUES (NEW.source, NEW.target);
END;

-- `listed` says whether to leave the target's members in `taken`. If it is NULL, nothing is copied. Replies `listed`.
PROCEDURE merge_members (target, sources, listed) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key) VALUES (NEW.listed);
  INSERT OR IGNORE INTO $members
  SELECT NEW.target, member FROM $members WHERE NEW.listed IS NOT NULL AND key IN (SELECT value FROM json_each(NEW.sources));
  DELETE FROM taken;
  INSERT INTO taken (item) SELECT member FROM $members WHERE NEW.listed AND key = NEW.target;
END;

PROCEDURE remove_member (key, member) BEGIN
  DELETE FROM $members WHERE key = NEW.key AND member = NEW.member;
END;

-- Removes the first `count` members of the keys, or all if that is NULL.
-- Replies whether there were any, and whether more may be left.
PROCEDURE clear_members (keys, count) BEGIN
  DELETE FROM reply;
  DELETE FROM $members WHERE NEW.count IS NULL AND key IN (SELECT value FROM json_each(NEW.keys));
  INSERT INTO reply (key, flag) VALUES (changes() > 0 OR NEW.count IS NOT NULL, NEW.count IS NOT NULL);
  INSERT INTO remove_member
  SELECT held.key, member FROM json_each(NEW.keys) AS wanted CROSS JOIN $members AS held ON held.key = wanted.value
  LIMIT (SELECT ifnull(NEW.count, 0));
END;

PROCEDURE take_members (source, members) BEGIN
  DELETE FROM taken;
  INSERT INTO taken (item)
  SELECT member FROM json_each(NEW.members) CROSS JOIN $members AS held ON held.key = NEW.source AND member = unhex(value);
END;

PROCEDURE claim_taken (pipe, position, id, source, target, members)
WHEN (SELECT count(*) FROM taken) = json_array_length(NEW.members) BEGIN
  INSERT INTO move_taken VALUES (NEW.source, NEW.target);
  INSERT INTO $pipe_claims VALUES (NEW.pipe, NEW.id, 0, NULL, NEW.members);
  INSERT INTO reply (key) VALUES (NEW.position);
END;

PROCEDURE claim_offer (pipe, position, id, source, target, members)
WHEN NOT EXISTS (SELECT 1 FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id) BEGIN
  INSERT INTO take_members VALUES (NEW.source, NEW.members);
  INSERT INTO claim_taken VALUES (NEW.pipe, NEW.position, NEW.id, NEW.source, NEW.target, NEW.members);
END;

-- offers: [[id, source, target, members], ...]
PROCEDURE stage_offers (pipe, offers)
WHEN NOT EXISTS (SELECT 1 FROM $staged WHERE kind = 'pipe' AND name = NEW.pipe AND batch IS NOT NULL) BEGIN
  DELETE FROM reply;
  INSERT INTO claim_offer SELECT NEW.pipe, key, value ->> 0, value ->> 1, value ->> 2, value -> 3 FROM json_each(NEW.offers);
  INSERT INTO stage_batch
  SELECT 'pipe', NEW.pipe, json_group_array(value ->> 0) FROM json_each(NEW.offers) WHERE key IN (SELECT key FROM reply);
  UPDATE $pipe_claims SET number = (SELECT number FROM $staged WHERE kind = 'pipe' AND name = NEW.pipe)
  WHERE pipe = NEW.pipe AND number = 0 AND id IN (SELECT value ->> 0 FROM json_each(NEW.offers));
END;

PROCEDURE assign_job (pipe, id, number, job) BEGIN
  UPDATE $pipe_claims SET job = NEW.job WHERE pipe = NEW.pipe AND id = NEW.id AND number = NEW.number;
END;

PROCEDURE unstage_offers (pipe, number, first_job) BEGIN
  INSERT INTO assign_job
  SELECT NEW.pipe, value, number, NEW.first_job + key FROM $staged, json_each(batch)
  WHERE kind = 'pipe' AND name = NEW.pipe AND number = NEW.number;
  UPDATE $staged SET batch = NULL WHERE kind = 'pipe' AND name = NEW.pipe AND number = NEW.number;
END;

PROCEDURE settle_claim (pipe, id, number, source, target)
WHEN EXISTS (SELECT 1 FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id AND number = NEW.number) BEGIN
  INSERT INTO take_members SELECT NEW.source, members FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id;
  INSERT INTO move_taken VALUES (NEW.source, NEW.target);
  DELETE FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id;
END;
