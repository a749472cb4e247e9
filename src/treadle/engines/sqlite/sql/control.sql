-- Pausing lanes, and keeping the index of failed jobs.

-- Has claims try the lanes in the JSON array `lanes` again, in every line.
PROCEDURE unpark_lanes (lanes) BEGIN
  UPDATE $lanes SET parked = NULL, timer = NULL
  WHERE line IN (SELECT line FROM $lines) AND lane IN (SELECT value FROM json_each(NEW.lanes));
  INSERT INTO notify_workers VALUES (true);
END;

-- Pauses a lane, or makes its pause longer. Workers are notified so that they learn when it ends.
PROCEDURE pause_lane (lane, duration) BEGIN
  INSERT INTO $paused_lanes SELECT NEW.lane, now + $CLOCK_ROUNDING + NEW.duration FROM clock WHERE true
  ON CONFLICT DO UPDATE SET until = max(until, excluded.until);
  INSERT INTO notify_workers VALUES (true);
END;

PROCEDURE resume_lane (lane) BEGIN
  DELETE FROM $paused_lanes WHERE lane = NEW.lane;
  INSERT INTO unpark_lanes VALUES (json_array(NEW.lane));
END;

-- Resumes a bounded number of the lanes whose pauses have ended.
PROCEDURE end_pauses (now) WHEN EXISTS (SELECT 1 FROM $paused_lanes WHERE until <= NEW.now) BEGIN
  INSERT INTO resume_lane SELECT lane FROM $paused_lanes WHERE until <= NEW.now LIMIT $TIMERS_AT_ONCE;
END;

PROCEDURE shorten_starts (quotas, shorter_by, longest) BEGIN
  UPDATE $starts SET until = min(until - NEW.shorter_by, (SELECT now FROM clock) + NEW.longest)
  WHERE quota IN (SELECT value FROM json_each(NEW.quotas)) AND +until > (SELECT now FROM clock) + NEW.longest;
  INSERT INTO notify_workers VALUES (true);
END;

-- Puts a job into the group `name`, if it is failed and in no group.
PROCEDURE file_failure (key, name, time)
WHEN (SELECT state FROM $jobs WHERE key = NEW.key) = $FAILED AND NOT EXISTS (SELECT 1 FROM $failures WHERE key = NEW.key) BEGIN
  INSERT INTO $failure_groups (name, jobs) VALUES (NEW.name, 1) ON CONFLICT DO UPDATE SET jobs = jobs + 1;
  INSERT INTO $failures SELECT NEW.key, number, NEW.time FROM $failure_groups WHERE name = NEW.name;
END;

-- Files a job that may just have failed. It does nothing if `failure` is NULL.
PROCEDURE note_failure (key, failure) WHEN NEW.failure IS NOT NULL BEGIN
  INSERT INTO file_failure
  SELECT key, task || char(9) || NEW.failure, since FROM $jobs CROSS JOIN $lines USING (line) WHERE key = NEW.key;
END;

-- It takes a JSON array of `Filing`s.
PROCEDURE file_failures (filings) BEGIN
  INSERT INTO file_failure SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(NEW.filings);
END;

CREATE TEMP TRIGGER failure_removed AFTER DELETE ON $failures BEGIN
  UPDATE $failure_groups SET jobs = jobs - 1 WHERE number = OLD.number;
  DELETE FROM $failure_groups WHERE number = OLD.number AND jobs = 0;
END;
