-- Offers and handovers, by which `add_one` gives its job straight to a worker's free slot. `Exchange` explains them.
--
-- A file cannot show that a worker has died. So an offer takes jobs only in its first moments: those with the keys
-- `from_key` to `until_key`, since a key is a time. From then until it `ends`, it only shows that its worker has free
-- slots.

-- The jobs that have been handed over under each offer. A session claims nothing while it has an offer, so these are
-- all of its jobs that are newer than the offer, and an enqueue need not write to `offers`.
CREATE TEMP VIEW handed AS
SELECT offer.session, number, key, line, since
FROM $offers AS offer CROSS JOIN $jobs AS job ON key BETWEEN from_key AND until_key AND +job.session = offer.session;

-- Offers the slots that this claim has left free. It does nothing if `lasts` is 0.
PROCEDURE make_offer (session, now, number, demand, lasts, claimed)
WHEN NEW.lasts AND NEW.claimed <= $MAX_CLAIM_BEFORE_OFFER BEGIN
  INSERT INTO $offers VALUES (
    NEW.session, NEW.number, min(NEW.demand ->> 'jobs', NEW.demand ->> 'slots', $MAX_OFFERED) - NEW.claimed,
    NEW.now + iif(NEW.claimed, min(NEW.lasts, $BUSY_OFFER_LASTS), NEW.lasts),
    (SELECT last_key + 1 FROM $meta), NEW.now + min(NEW.lasts, $HANDOVER_WINDOW) - 1, (SELECT has_listeners FROM has_listeners),
    NEW.demand -> 'tasks', NEW.demand -> 'gates', NEW.demand -> 'queues'
  );
END;

-- Ends the session's offer, and puts back the jobs that were handed over but not accepted. `accepted` is a JSON array,
-- which counts only if it was `accepted_under` this offer.
PROCEDURE end_offer (session, accepted, accepted_under) WHEN EXISTS (SELECT 1 FROM $offers WHERE session = NEW.session) BEGIN
  INSERT INTO decline
  SELECT NEW.session, key FROM $offers AS offer CROSS JOIN $jobs AS job ON key BETWEEN from_key AND until_key
  WHERE offer.session = NEW.session AND (+job.session = NEW.session OR history IS NOT NULL)
    AND (number IS NOT NEW.accepted_under OR NOT EXISTS (SELECT 1 FROM json_each(NEW.accepted) WHERE value = job.key));
  DELETE FROM $offers WHERE session = NEW.session;
END;

-- Undoes the handover of a new job, which may have been cancelled since. It leaves any other session's job alone.
PROCEDURE decline (session, key) BEGIN
  INSERT INTO retract_attempt VALUES (NEW.session, NEW.key, '');
  INSERT INTO requeue SELECT session, key, '' FROM $jobs WHERE key = NEW.key AND session = NEW.session;
END;

-- Each line with the offers that have room for its jobs. The worker takes the line's queue and task, and the task has
-- no gate, such as a limit.
CREATE TEMP VIEW offers_by_line AS
SELECT line, session, until_key, had_listeners, slots - (SELECT count(*) FROM handed WHERE session = offer.session) AS free
FROM $lines CROSS JOIN $offers AS offer CROSS JOIN $sessions USING (session)
WHERE synced AND ends >= (SELECT now FROM clock) AND free > 0 AND queue NOT IN $paused
  AND (queues IS NULL OR EXISTS (SELECT 1 FROM json_each(queues) WHERE value = queue))
  AND EXISTS (SELECT 1 FROM json_each(tasks) WHERE value = task) AND NOT EXISTS (SELECT 1 FROM json_each(gates) WHERE key = task);

-- Takes a new job's key, line and size, and gives in `newest` that key and the session to hand the job to, if any.
-- Only the offer with the most free slots may have the job, so that jobs do not pile up on one worker while another is
-- idle. No job is handed over while any is pending, so none is passed over. After the clock has been set back, a key no
-- longer tells how old an offer is.
PROCEDURE note_newest (key, line, bytes) BEGIN
  UPDATE newest SET key = NEW.key, session = CASE
    WHEN NOT EXISTS (SELECT 1 FROM $offers WHERE until_key >= NEW.key) OR NEW.bytes > $MAX_HANDED_BYTES THEN NULL
    WHEN EXISTS (SELECT 1 FROM $jobs WHERE state = $PENDING) OR EXISTS (SELECT 1 FROM $jobs WHERE state = $PENDING_IN_LANE) THEN NULL
    WHEN NEW.key > (SELECT now FROM clock) + $CLOCK_TOLERANCE THEN NULL
    ELSE (
      SELECT session FROM (SELECT * FROM offers_by_line WHERE line = NEW.line ORDER BY free DESC, until_key DESC LIMIT 1)
      WHERE until_key >= NEW.key AND (had_listeners OR NOT (SELECT has_listeners FROM has_listeners))
    )
  END;
END;
