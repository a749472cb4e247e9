-- Storing jobs. A span is `start << 25 | length` of one body in a blob of many.

PROCEDURE add_line (name) WHEN NOT EXISTS (SELECT 1 FROM $lines WHERE name = NEW.name) BEGIN
  INSERT INTO $lines (name, queue, task)
  VALUES (NEW.name, substr(NEW.name, 1, instr(NEW.name, char(9)) - 1), substr(NEW.name, instr(NEW.name, char(9)) + 1));
END;

PROCEDURE store_jobs (first, line, state, priority, due, alias, count, spans, bodies) BEGIN
  INSERT INTO $jobs (key, line, state, priority, bytes, due, alias)
  SELECT NEW.first + key, NEW.line, NEW.state, NEW.priority, value & 0x1FFFFFF, NEW.due, NEW.alias
  FROM json_each(NEW.spans);
  INSERT INTO $bodies
  SELECT NEW.first + key, substr(NEW.bodies, (value >> 25) + 1, value & 0x1FFFFFF) FROM json_each(NEW.spans);
  UPDATE $tallies SET jobs = jobs + NEW.count, bytes = bytes + length(NEW.bodies)
  WHERE state = NEW.state AND line = NEW.line;
  UPDATE $meta SET last_key = NEW.first + NEW.count - 1, bell = bell + 1;
  INSERT INTO reply VALUES (NEW.first, 1);
END;

PROCEDURE add_jobs (line, priority, delay, at, alias, count, spans, bodies) BEGIN
  INSERT INTO add_line VALUES (NEW.line);
  INSERT INTO store_jobs
  SELECT
    max(now, (SELECT last_key + 1 FROM $meta)),
    (SELECT line FROM $lines WHERE name = NEW.line),
    iif(NEW.delay > 0 OR NEW.at > now, 0, 2),
    NEW.priority,
    iif(NEW.delay > 0, now + 999 + NEW.delay, NEW.at),  -- the clock drops microseconds, and early is wrong
    NEW.alias, NEW.count, NEW.spans, NEW.bodies
  FROM clock;
END;

-- Frees a custom id, unless an unfinished job is to keep it.
PROCEDURE contest_alias (key, state, alias, on_conflict) BEGIN
  SELECT RAISE(ABORT, NEW.alias) WHERE NEW.state < 4 AND NEW.on_conflict = 'error';
  INSERT INTO cancel_job SELECT NEW.key WHERE NEW.state < 4 AND NEW.on_conflict = 'replace';
  UPDATE $jobs SET alias = NULL WHERE key = NEW.key AND state >= 4;
END;

PROCEDURE add_group (placement, count, spans, bodies) BEGIN
  INSERT INTO contest_alias
  SELECT key, state, alias, NEW.placement ->> 'on_conflict' FROM $jobs WHERE alias = NEW.placement ->> 'alias';
  INSERT INTO reply SELECT key, 0 FROM $jobs WHERE alias = NEW.placement ->> 'alias';
  INSERT INTO add_jobs
  SELECT
    NEW.placement ->> 'line', ifnull(NEW.placement ->> 'priority', 0), NEW.placement ->> 'delay',
    NEW.placement ->> 'at', NEW.placement ->> 'alias', NEW.count, NEW.spans, NEW.bodies
  WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE alias = NEW.placement ->> 'alias');
END;

-- groups: [[placement, count, spans, start, length], ...]. Replies a first key and `created` for each.
PROCEDURE add_groups (groups, bodies) BEGIN
  DELETE FROM reply;
  INSERT INTO add_group
  SELECT value -> 0, value ->> 1, value -> 2, substr(NEW.bodies, (value ->> 3) + 1, value ->> 4)
  FROM json_each(NEW.groups);
END;
