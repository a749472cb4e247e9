-- The key of the last job that was handed over. Workers watch it as they do the bell.
ALTER TABLE $meta ADD COLUMN last_handed INTEGER NOT NULL DEFAULT 0;

-- Each session's offer, which `offers.sql` explains. `tasks`, `gates` and `queues` are the JSON of its `Demand`.
CREATE TABLE $offers (
  session INTEGER PRIMARY KEY,
  number INTEGER NOT NULL,
  slots INTEGER NOT NULL,
  ends INTEGER NOT NULL,
  from_key INTEGER NOT NULL,
  until_key INTEGER NOT NULL,
  had_listeners INTEGER NOT NULL,  -- A worker learns from an exchange that it has to publish events.
  tasks TEXT NOT NULL,
  gates TEXT,
  queues TEXT
);
