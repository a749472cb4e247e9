"""Wake-ups on SQLite. A thread looks at the database whenever a writer rings its doorbell, and polls as well."""

import time
from contextlib import suppress

import msgspec

from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.doorbells import Doorbells
from treadle.engines.wakeups import Wakeups
from treadle.model.errors import StoreError

# Seconds between polls. One change is often followed by another.
_QUICKEST, _QUICK, _SLOW = 0.0001, 0.001, 0.04
_QUICK_FOR = 0.5
_IN_MEMORY = 0.25  # A database in memory is rarely polled, since every write to it rings.
_FLOOD_LASTS = 0.02
# The more changes a look finds in a flood, the later the next look comes. Workers are letting jobs collect by then,
# and quick polls would take a core from the writers.
_REST_FOR_A_CHANGE, _LONGEST_REST = 0.0005, 0.002


class Watcher:
    """Looks for new work and for the end of awaited jobs.

    It polls slowly for as long as each change comes with another process's ring. Otherwise it polls often just after a
    change, and less often when idle. In a flood, when work comes faster than it looks, it only polls, since rings would
    slow the writers.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_bell: int | None = None
        self._changes = 0  # how far the bell had risen at the last look
        self._last_event = self._flooded_until = 0.0
        self.doorbells = Doorbells(database.path, database.namespace)

    def listen(self, wakeups: Wakeups) -> None:
        query = scripts.queries("reads", self._database.namespace)["wakeups"]
        self._last_bell = None
        rung = hears_writers = False
        try:
            while wakeups.wanted():
                started = time.thread_time()
                with suppress(StoreError):
                    if self._look(query, wakeups):
                        hears_writers = rung and self.doorbells.is_known_to_writers
                # With thousands of waiters, a look is costly.
                if (pause := 10 * (time.thread_time() - started)) > 2 * _QUICK:
                    time.sleep(pause)
                is_calm = time.monotonic() > self._flooded_until
                timeout = _SLOW if hears_writers and is_calm else self._poll_interval()
                if not (is_calm or wakeups.awaited()):
                    timeout = max(timeout, min(self._changes * _REST_FOR_A_CHANGE, _LONGEST_REST))
                rung = self.doorbells.wait(timeout, for_others=is_calm)
        finally:
            self.doorbells.unbind()

    def _look(self, query: str, wakeups: Wakeups) -> bool:
        """Pass on what has changed since the last look, and return whether anything has."""
        bell, ended = self._database.reader.read(query, (str(wakeups.awaited()),))
        last_bell, self._last_bell = self._last_bell, bell
        self._changes = 0 if last_bell is None else bell - last_bell
        if bell == last_bell and ended == "[]":
            return False
        self._last_event = time.monotonic()
        if self._changes > 1:
            self._flooded_until = self._last_event + _FLOOD_LASTS
        wakeups.finished(msgspec.json.decode(ended))
        if bell != last_bell:
            wakeups.work()
        return True

    def _poll_interval(self) -> float:
        quiet = time.monotonic() - self._last_event
        poll = min(_QUICK * max(1, quiet / _QUICK_FOR) ** 3, _SLOW, max(quiet / 2, _QUICKEST))
        return poll if self._database.path else _IN_MEMORY
