"""Wake-ups on SQLite, which has no way to notify: a poll that is quick while things are happening."""

import time
from contextlib import suppress

import msgspec

from treadle.engines.ops import Alarm
from treadle.engines.signals import Signals
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.database import Database, read
from treadle.model.errors import StoreError

_QUICKEST, _QUICK, _SLOW = 0.0001, 0.001, 0.04  # one event is often followed at once by another
_QUICK_FOR = 0.5
_IN_MEMORY = 0.25  # where every write is this process's own


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._alarm = Alarm()
        self.nudge = self._alarm.ring  # this process's own writes need not wait for the poll

    def listen(self, signals: Signals) -> None:
        query = scripts.queries("reads", self._database.namespace)["signals"]
        last_wakeups, last_event = None, time.monotonic()
        while signals.wanted():
            started = time.thread_time()
            with suppress(StoreError):
                wakeups, ended = self._database.reader.use(read, query, (str(signals.awaited()),))
                if wakeups != last_wakeups or ended != "[]":
                    last_event = time.monotonic()
                    signals.finished(msgspec.json.decode(ended))
                if wakeups != last_wakeups:
                    last_wakeups = wakeups
                    signals.work()
            quiet = time.monotonic() - last_event
            rest = 10 * (time.thread_time() - started)  # with thousands of waiters, a poll is real work
            if rest > _QUICK:
                time.sleep(rest)
            poll = min(_QUICK * max(1, quiet / _QUICK_FOR) ** 3, _SLOW, max(quiet / 2, _QUICKEST))
            self._alarm.timeout = poll if self._database.path else _IN_MEMORY
            self._alarm.run()
