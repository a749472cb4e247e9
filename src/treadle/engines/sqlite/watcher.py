"""Wake-ups on SQLite. It cannot notify other processes, so a thread polls the database."""

import time
from contextlib import suppress

import msgspec

from treadle.engines.ops import Alarm
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database, read
from treadle.engines.wakeups import Wakeups
from treadle.model.errors import StoreError

# Seconds between polls. One change is often followed by another.
_QUICKEST, _QUICK, _SLOW = 0.0001, 0.001, 0.04
_QUICK_FOR = 0.5
_IN_MEMORY = 0.25  # A database in memory is rarely polled, since every write to it calls `nudge`.


class Watcher:
    """Polls for new work and for the end of awaited jobs: often just after a change, and less often when idle."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._alarm = Alarm()
        self.nudge = self._alarm.ring  # This process's own writes need not wait for the next poll.

    def listen(self, wakeups: Wakeups) -> None:
        query = scripts.queries("reads", self._database.namespace)["wakeups"]
        last_bell, last_event = None, time.monotonic()
        while wakeups.wanted():
            started = time.thread_time()
            with suppress(StoreError):
                bell, ended = self._database.reader.use(read, query, (str(wakeups.awaited()),))
                if bell != last_bell or ended != "[]":
                    last_event = time.monotonic()
                    wakeups.finished(msgspec.json.decode(ended))
                if bell != last_bell:
                    last_bell = bell
                    wakeups.work()
            quiet = time.monotonic() - last_event
            pause = 10 * (time.thread_time() - started)  # With thousands of waiters, a poll is costly.
            if pause > _QUICK:
                time.sleep(pause)
            poll = min(_QUICK * max(1, quiet / _QUICK_FOR) ** 3, _SLOW, max(quiet / 2, _QUICKEST))
            self._alarm.timeout = poll if self._database.path else _IN_MEMORY
            self._alarm.run()
