-- Views and procedures for the key-value store, priority queues and pipes. An entry is a row of the key-value store.

-- The entries that have not expired, each with its value, whether that is large or small.
CREATE TEMP VIEW live_entries AS
SELECT space, key, expires,
       ifnull(value, (SELECT value FROM $large_values WHERE space = entry.space AND key = entry.key)) AS value
FROM $entries AS entry WHERE expires IS NULL OR expires > (SELECT now FROM clock);

-- Deleting an entry also deletes its large value.
CREATE TEMP TRIGGER large_entry_deleted AFTER DELETE ON $entries WHEN OLD.value IS NULL BEGIN
  DELETE FROM $large_values WHERE space = OLD.space AND key = OLD.key;
END;

-- Creates or replaces an entry. `lifetime` is in milliseconds, and with NULL the entry never expires.
PROCEDURE put_entry (space, key, value, lifetime) BEGIN
  DELETE FROM $large_values WHERE space = NEW.space AND key = NEW.key;
  INSERT INTO $large_values SELECT NEW.space, NEW.key, NEW.value WHERE length(NEW.value) > $LARGE_VALUE_BYTES;
  INSERT INTO $entries VALUES (
    NEW.space, NEW.key,
    iif(NEW.lifetime, (SELECT now FROM clock) + NEW.lifetime * $MILLISECOND, NULL),
    iif(length(NEW.value) > $LARGE_VALUE_BYTES, NULL, NEW.value)
  )
  ON CONFLICT DO UPDATE SET expires = excluded.expires, value = excluded.value;
END;

-- Writes an entry only if its value is `old`, where NULL stands for no entry. It gives 1 in `reply` if it wrote.
PROCEDURE swap_entry (space, key, old, value, lifetime) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key) SELECT 1 WHERE (SELECT value FROM live_entries WHERE space = NEW.space AND key = NEW.key) IS NEW.old;
  INSERT INTO put_entry SELECT NEW.space, NEW.key, NEW.value, NEW.lifetime FROM reply;
END;

-- Adds `amount` to a counter, which starts at 0 with this `lifetime`, and gives the new count in `reply`. It gives
-- nothing and keeps the value if that is not an integer or the sum overflows. SQLite turns such a sum into a real.
-- The comparison with x'80' is `is_counter` from `engines/keyspace.py`.
PROCEDURE incr (space, key, amount, lifetime) BEGIN
  DELETE FROM reply;
  DELETE FROM $entries WHERE space = NEW.space AND key = NEW.key AND expires <= (SELECT now FROM clock);
  INSERT OR IGNORE INTO $entries SELECT NEW.space, NEW.key, now + NEW.lifetime * $MILLISECOND, CAST('0' AS BLOB) FROM clock;
  INSERT INTO reply (key)
  SELECT CAST(value AS INTEGER) + NEW.amount FROM $entries
  WHERE space = NEW.space AND key = NEW.key AND value < x'80' AND typeof(CAST(value AS INTEGER) + NEW.amount) = 'integer';
  UPDATE $entries SET value = CAST((SELECT key FROM reply) AS BLOB)
  WHERE space = NEW.space AND key = NEW.key AND EXISTS (SELECT 1 FROM reply);
END;

-- The items or members that a procedure has taken, in rowid order.
CREATE TEMP TABLE taken (item, priority);

-- Stores the JSON array `batch` as the source's staged batch, under a number above all its earlier ones. It ignores an
-- empty batch.
PROCEDURE stage_batch (kind, name, batch) WHEN NEW.batch <> '[]' BEGIN
  INSERT INTO $staged SELECT NEW.kind, NEW.name, now, NEW.batch FROM clock WHERE true
  ON CONFLICT DO UPDATE SET number = max(number + 1, excluded.number), batch = excluded.batch;
END;

-- Removes the first `count` items from one end of a priority queue, and gives them in `taken`.
PROCEDURE pop_items (queue, count, descending) BEGIN
  DELETE FROM taken;
  INSERT INTO taken (item) SELECT item FROM $items WHERE queue = NEW.queue AND NEW.descending
  ORDER BY priority DESC, item DESC LIMIT (SELECT NEW.count);
  INSERT INTO taken (item) SELECT item FROM $items WHERE queue = NEW.queue AND NOT NEW.descending
  ORDER BY priority, item LIMIT (SELECT NEW.count);
  DELETE FROM $items WHERE queue = NEW.queue AND item IN (SELECT item FROM taken);
END;

-- Moves the given items, if they are still there, from a priority queue into its staged batch. It does nothing while an
-- earlier batch is staged.
PROCEDURE stage_items (queue, spans, items)
WHEN NOT EXISTS (SELECT 1 FROM $staged WHERE kind = 'queue' AND name = NEW.queue AND batch IS NOT NULL) BEGIN
  DELETE FROM taken;
  INSERT INTO taken
  SELECT item, priority FROM json_each(NEW.spans) CROSS JOIN $items
  ON queue = NEW.queue AND item = ifnull(substr(NEW.items, (value >> $SPAN_BITS) + 1, value & $SPAN_MASK), x'');
  DELETE FROM $items WHERE queue = NEW.queue AND item IN (SELECT item FROM taken);
  INSERT INTO stage_batch SELECT 'queue', NEW.queue, json_group_array(json_array(hex(item), priority)) FROM taken;
END;

-- Adds members to a pipe's sets and saves the pipe's settings. It gives the number of new members in `reply`. `spans`
-- is JSON: {key: [span in `members`, ...]}.
PROCEDURE add_members (identity, settings, spans, members) BEGIN
  DELETE FROM reply;
  INSERT OR IGNORE INTO $members
  SELECT sets.key, ifnull(substr(NEW.members, (span.value >> $SPAN_BITS) + 1, span.value & $SPAN_MASK), x'')
  FROM json_each(NEW.spans) AS sets, json_each(sets.value) AS span;
  INSERT INTO reply (key) VALUES (changes());
  INSERT OR REPLACE INTO $pipes SELECT NEW.identity, NEW.settings
  WHERE NEW.settings IS NOT (SELECT settings FROM $pipes WHERE identity = NEW.identity);
END;

-- Deletes a pipe's settings, claims and staged batch. The members stay, and so does the batch's number, which must keep
-- rising.
PROCEDURE forget_pipe (identity) BEGIN
  DELETE FROM $pipes WHERE identity = NEW.identity;
  DELETE FROM $pipe_claims WHERE pipe = NEW.identity;
  UPDATE $staged SET batch = NULL WHERE kind = 'pipe' AND name = NEW.identity;
END;

-- Moves the members in `taken` from the set `source` to the set `target`.
PROCEDURE move_taken (source, target) BEGIN
  DELETE FROM $members WHERE key = NEW.source AND member IN (SELECT item FROM taken);
  INSERT OR IGNORE INTO $members SELECT NEW.target, item FROM taken;
END;

-- Moves up to `count` members. It gives them in `taken`, and in `reply` whether the source has more.
PROCEDURE move_members (source, target, count) BEGIN
  DELETE FROM taken;
  INSERT INTO taken (item) SELECT member FROM $members WHERE key = NEW.source LIMIT (SELECT NEW.count);
  INSERT INTO move_taken VALUES (NEW.source, NEW.target);
  DELETE FROM reply;
  INSERT INTO reply (key) VALUES (EXISTS (SELECT 1 FROM $members WHERE key = NEW.source));
END;

-- Copies the members of the sets in `sources` into `target`, unless `listed` is NULL. If `listed` is true, it gives the
-- target's members in `taken`. It gives `listed` in `reply`.
PROCEDURE merge_members (target, sources, listed) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key) VALUES (NEW.listed);
  INSERT OR IGNORE INTO $members
  SELECT NEW.target, member FROM $members WHERE NEW.listed IS NOT NULL AND key IN (SELECT value FROM json_each(NEW.sources));
  DELETE FROM taken;
  INSERT INTO taken (item) SELECT member FROM $members WHERE NEW.listed AND key = NEW.target;
END;

-- Removes one member from one set.
PROCEDURE remove_member (key, member) BEGIN
  DELETE FROM $members WHERE key = NEW.key AND member = NEW.member;
END;

-- Removes the first `count` members of the sets in `keys`, or all if `count` is NULL. It gives in `reply` whether there
-- were any, and whether more may be left.
PROCEDURE clear_members (keys, count) BEGIN
  DELETE FROM reply;
  DELETE FROM $members WHERE NEW.count IS NULL AND key IN (SELECT value FROM json_each(NEW.keys));
  INSERT INTO reply (key, flag) VALUES (changes() > 0 OR NEW.count IS NOT NULL, NEW.count IS NOT NULL);
  INSERT INTO remove_member
  SELECT held.key, member FROM json_each(NEW.keys) AS wanted CROSS JOIN $members AS held ON held.key = wanted.value
  LIMIT (SELECT ifnull(NEW.count, 0));
END;

-- Takes a JSON array of members in hex, and gives in `taken` those that are in the set `source`.
PROCEDURE take_members (source, members) BEGIN
  DELETE FROM taken;
  INSERT INTO taken (item)
  SELECT member FROM json_each(NEW.members) CROSS JOIN $members AS held ON held.key = NEW.source AND member = unhex(value);
END;

-- If all of an offer's members are in `taken`, moves them to `target`, records the claim, and adds `position` to
-- `reply`. The claim's number is 0 until `stage_offers` has numbered the batch.
PROCEDURE claim_taken (pipe, position, id, source, target, members)
WHEN (SELECT count(*) FROM taken) = json_array_length(NEW.members) BEGIN
  INSERT INTO move_taken VALUES (NEW.source, NEW.target);
  INSERT INTO $pipe_claims VALUES (NEW.pipe, NEW.id, 0, NULL, NEW.members);
  INSERT INTO reply (key) VALUES (NEW.position);
END;

-- Claims all the members of one offer or none of them. It does nothing if the id is already claimed.
PROCEDURE claim_offer (pipe, position, id, source, target, members)
WHEN NOT EXISTS (SELECT 1 FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id) BEGIN
  INSERT INTO take_members VALUES (NEW.source, NEW.members);
  INSERT INTO claim_taken VALUES (NEW.pipe, NEW.position, NEW.id, NEW.source, NEW.target, NEW.members);
END;

-- Claims each offer that it can, and stages their ids as one batch. It does nothing while an earlier batch is staged.
-- `offers` is JSON: [[id, source, target, members], ...].
PROCEDURE stage_offers (pipe, offers)
WHEN NOT EXISTS (SELECT 1 FROM $staged WHERE kind = 'pipe' AND name = NEW.pipe AND batch IS NOT NULL) BEGIN
  DELETE FROM reply;
  INSERT INTO claim_offer SELECT NEW.pipe, key, value ->> 0, value ->> 1, value ->> 2, value -> 3 FROM json_each(NEW.offers);
  INSERT INTO stage_batch
  SELECT 'pipe', NEW.pipe, json_group_array(value ->> 0) FROM json_each(NEW.offers) WHERE key IN (SELECT key FROM reply);
  UPDATE $pipe_claims SET number = (SELECT number FROM $staged WHERE kind = 'pipe' AND name = NEW.pipe)
  WHERE pipe = NEW.pipe AND number = 0 AND id IN (SELECT value ->> 0 FROM json_each(NEW.offers));
END;

-- Records which job processes a claim, if the claim is still from the batch `number`.
PROCEDURE assign_job (pipe, id, number, job) BEGIN
  UPDATE $pipe_claims SET job = NEW.job WHERE pipe = NEW.pipe AND id = NEW.id AND number = NEW.number;
END;

-- Gives the claims of the staged batch `number` their jobs, and clears the batch. It does nothing if that batch is no
-- longer staged. `jobs` is JSON: [[id, key], ...].
PROCEDURE unstage_offers (pipe, number, jobs)
WHEN EXISTS (SELECT 1 FROM $staged WHERE kind = 'pipe' AND name = NEW.pipe AND number = NEW.number AND batch IS NOT NULL) BEGIN
  INSERT INTO assign_job SELECT NEW.pipe, value ->> 0, NEW.number, value ->> 1 FROM json_each(NEW.jobs);
  UPDATE $staged SET batch = NULL WHERE kind = 'pipe' AND name = NEW.pipe;
END;

-- Moves a claim's members from `source` to `target`, and deletes the claim. It does nothing unless the claim is from
-- the batch `number`.
PROCEDURE settle_claim (pipe, id, number, source, target)
WHEN EXISTS (SELECT 1 FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id AND number = NEW.number) BEGIN
  INSERT INTO take_members SELECT NEW.source, members FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id;
  INSERT INTO move_taken VALUES (NEW.source, NEW.target);
  DELETE FROM $pipe_claims WHERE pipe = NEW.pipe AND id = NEW.id;
END;
