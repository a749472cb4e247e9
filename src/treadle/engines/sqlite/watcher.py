"""Wake-ups on SQLite. A thread looks at the database whenever a writer rings its doorbell, and polls as well."""

import time
from contextlib import suppress

from msgspec import json

from treadle.engines.records import Claims, Handover
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database
from treadle.engines.sqlite.doorbells import Doorbells
from treadle.engines.sqlite.statements import as_json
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
# Reading many awaited jobs in every look would take a whole core. So after each read of them all, looks read only the
# newest, for a time that grows with their number.
_MANY_AWAITED, _NEWEST_AWAITED, _REST_FOR_A_WAITER = 200, 100, 0.00001


class Watcher:
    """Looks for new work, for handovers, and for the end of awaited jobs.

    It polls slowly for as long as each change comes with another process's ring. Otherwise it polls often just after a
    change, and less often when idle. In a flood, when work comes faster than it looks, it only polls, since rings would
    slow the writers.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_bell: int | None = None
        self._rest = 0.0  # the least time between looks in this flood
        self._last_handed = 0  # the key of the last handover that a look has seen
        self._last_event = self._flooded_until = 0.0
        self.doorbells = Doorbells(database.path, database.namespace)

    def listen(self, wakeups: Wakeups) -> None:
        query = scripts.queries("reads", self._database.namespace)["wakeups"]
        self._last_bell = None
        rung = hears_writers = False
        awaited_due = 0.0
        try:
            while wakeups.wanted():
                skips_some = time.monotonic() < awaited_due
                awaited = wakeups.newest_awaited(_NEWEST_AWAITED) if skips_some else wakeups.awaited()
                with suppress(StoreError):
                    if self._look(query, awaited, wakeups):
                        hears_writers = rung and self.doorbells.is_known_to_writers
                if len(awaited) > _MANY_AWAITED:
                    awaited_due = time.monotonic() + len(awaited) * _REST_FOR_A_WAITER
                is_calm = time.monotonic() > self._flooded_until
                timeout = _SLOW if hears_writers and is_calm else self._poll_interval()
                if not (is_calm or wakeups.newest_awaited(_NEWEST_AWAITED)):
                    timeout = max(timeout, self._rest)
                if skips_some:  # This look may have used up the ring for a job that it skipped.
                    timeout = min(timeout, max(awaited_due - time.monotonic(), _QUICKEST))
                rung = self.doorbells.wait(timeout, for_others=is_calm)
        finally:
            self.doorbells.unbind()

    def _look(self, query: str, awaited: list[int], wakeups: Wakeups) -> bool:
        """Pass on what has changed since the last look, and return whether anything has."""
        last_bell, last_handed = self._last_bell, self._last_handed
        bell, ended, self._last_handed, handed = self._database.for_watcher.read(
            query, (str(awaited), last_handed, as_json(wakeups.sessions()))
        )
        self._last_bell = bell
        if bell == last_bell and ended == "{}" and self._last_handed == last_handed:
            return False
        self._last_event = time.monotonic()
        if last_bell is not None and (changes := bell - last_bell) > 1:
            self._rest = min(changes * _REST_FOR_A_CHANGE, _LONGEST_REST)
            self._flooded_until = self._last_event + _FLOOD_LASTS
        if handed:
            _pass_on_handovers(handed, wakeups)
        if ended != "{}":
            for key, result in json.decode(ended).items():
                wakeups.finished([int(key)], bytes.fromhex(result) or None)
        if bell != last_bell:
            wakeups.work()
        return True

    def _poll_interval(self) -> float:
        quiet = time.monotonic() - self._last_event
        poll = min(_QUICK * max(1, quiet / _QUICK_FOR) ** 3, _SLOW, max(quiet / 2, _QUICKEST))
        return poll if self._database.path else _IN_MEMORY


def _pass_on_handovers(text: str, wakeups: Wakeups) -> None:
    """Pass on the handovers that a look has found, oldest first. A job's key is also the time of its handover."""
    for key, session, offer, line, body in sorted(json.decode(text)):
        wakeups.hand_over(Handover(session, offer, key, Claims([key], [line], [bytes.fromhex(body)], [key])))
