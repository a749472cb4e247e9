-- Views and procedures for shared state.

CREATE TEMP VIEW live_entries AS
SELECT rowid AS entry, * FROM $entries WHERE expires IS NULL OR expires > (SELECT now FROM clock);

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
