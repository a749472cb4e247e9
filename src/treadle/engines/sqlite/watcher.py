"""Wake-ups on SQLite. A thread looks at the database whenever a writer rings its doorbell, and polls as well."""

import time
from contextlib import suppress

import msgspec

from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.doorbells import SEARCH_EVERY, Doorbells
from treadle.engines.wakeups import Wakeups
from treadle.model.errors import StoreError

# Seconds between polls. One change is often followed by another.
_QUICKEST, _QUICK, _SLOW = 0.0001, 0.001, 0.04
_QUICK_FOR = 0.5
_IN_MEMORY = 0.25  # A database in memory is rarely polled, since every write to it rings.
_PAUSE_FACTOR, _LONG_PAUSE = 10, 0.002


class Watcher:
    """Looks for new work and for the end of awaited jobs.

    It polls slowly for as long as each change comes with a ring. Otherwise it polls often just after a change, and less
    often when idle.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.doorbells = Doorbells(database.path, database.namespace)

    def listen(self, wakeups: Wakeups) -> None:
        query = scripts.queries("reads", self._database.namespace)["wakeups"]
        last_bell, last_event = None, time.monotonic()
        rung = hears_writers = False
        found_by = last_event + SEARCH_EVERY
        with self.doorbells.listening() as wait_for_ring:
            while wakeups.wanted():
                started = time.thread_time()
                with suppress(StoreError):
                    bell, ended = self._database.reader.read(query, (str(wakeups.awaited()),))
                    if bell != last_bell or ended != "[]":
                        last_event = time.monotonic()
                        hears_writers = rung and self.doorbells.hears_others and last_event > found_by
                    if ended != "[]":
                        wakeups.finished(msgspec.json.decode(ended))
                    if bell != last_bell:
                        last_bell = bell
                        wakeups.work()
                # With thousands of waiters, a look is costly.
                if (pause := _PAUSE_FACTOR * (time.thread_time() - started)) > _LONG_PAUSE:
                    time.sleep(pause)
                rung = wait_for_ring(_SLOW if hears_writers else self._poll_interval(last_event))

    def _poll_interval(self, last_event: float) -> float:
        quiet = time.monotonic() - last_event
        poll = min(_QUICK * max(1, quiet / _QUICK_FOR) ** 3, _SLOW, max(quiet / 2, _QUICKEST))
        return poll if self._database.path else _IN_MEMORY
