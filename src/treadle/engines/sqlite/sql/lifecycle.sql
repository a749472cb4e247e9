-- What every write shares. All of it is TEMP, so it is code and not part of the stored format.

CREATE TEMP VIEW clock (now) AS
SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + clock_offset FROM $meta;

-- What a procedure has to say. It is read after the commit, when the write lock is free again.
CREATE TEMP TABLE reply (key INTEGER, flag INTEGER);

CREATE TEMP TRIGGER job_moved AFTER UPDATE OF state ON $jobs BEGIN
  UPDATE $tallies SET jobs = jobs - 1, bytes = bytes - OLD.bytes WHERE state = OLD.state AND line = OLD.line;
  UPDATE $tallies SET jobs = jobs + 1, bytes = bytes + NEW.bytes WHERE state = NEW.state AND line = NEW.line;
END;

CREATE TEMP TRIGGER job_deleted AFTER DELETE ON $jobs BEGIN
  UPDATE $tallies SET jobs = jobs - 1, bytes = bytes - OLD.bytes WHERE state = OLD.state AND line = OLD.line;
  DELETE FROM $bodies WHERE key = OLD.key;
END;

CREATE TEMP TRIGGER line_added AFTER INSERT ON $lines BEGIN
  INSERT INTO $tallies SELECT value, NEW.line, 0, 0 FROM json_each('[0, 1, 2, 3, 4, 5, 6]');
END;

PROCEDURE ring_bell (unused) BEGIN
  UPDATE $meta SET bell = bell + 1;
END;

-- Tells a running job's worker that it has lost the job.
PROCEDURE revoke (key) BEGIN
  UPDATE $sessions SET synced = 0 WHERE session = (SELECT session FROM $jobs WHERE key = NEW.key);
END;

PROCEDURE cancel_job (key) BEGIN
  INSERT INTO revoke VALUES (NEW.key);
  UPDATE $jobs SET state = 6, session = NULL, since = (SELECT now FROM clock) WHERE key = NEW.key;
END;

PROCEDURE retry_job (key, note) BEGIN
  UPDATE $jobs SET state = 2, since = NULL, due = NULL, progress = NULL, history = ifnull(history, '') || NEW.note
  WHERE key = NEW.key;
END;

PROCEDURE delete_job (key) BEGIN
  INSERT INTO revoke VALUES (NEW.key);
  DELETE FROM $jobs WHERE key = NEW.key;
END;

PROCEDURE change (action, keys, states, note) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key)
  SELECT key FROM $jobs
  WHERE key IN (SELECT value FROM json_each(NEW.keys)) AND +state IN (SELECT value FROM json_each(NEW.states));
  INSERT INTO cancel_job SELECT key FROM reply WHERE NEW.action = 'cancel';
  INSERT INTO retry_job SELECT key, NEW.note FROM reply WHERE NEW.action = 'retry';
  INSERT INTO delete_job SELECT key FROM reply WHERE NEW.action = 'delete';
  INSERT INTO ring_bell VALUES (NULL);
END;

PROCEDURE pause (queue, paused) BEGIN
  DELETE FROM $paused WHERE queue = NEW.queue;
  INSERT INTO $paused SELECT NEW.queue WHERE NEW.paused;
  INSERT INTO ring_bell VALUES (NULL);
END;

PROCEDURE advance_clock (span) BEGIN
  UPDATE $meta SET clock_offset = clock_offset + NEW.span, bell = bell + 1;
  UPDATE $sessions SET expires = expires + NEW.span;
END;
