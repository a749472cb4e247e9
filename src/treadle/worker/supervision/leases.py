"""A supervisor's calls to the store. They have a thread of their own, so an outage delays no restart."""

import time
from collections import deque

from treadle.engines import ops
from treadle.engines.formats import NewerFormat
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO
from treadle.model.errors import StoreError
from treadle.worker.maintenance.reaper import release
from treadle.worker.settings import Settings
from treadle.worker.threads import OnDeath, start_thread


class Leases:
    """Renews the leases of `live_sessions`, and releases the jobs of each child that has exited.

    The supervisor does this because a job that holds the GIL would keep its own worker from renewing.
    """

    def __init__(self, engine: Engine, settings: Settings, on_death: OnDeath) -> None:
        self.live_sessions: list[str] = []
        self._engine = engine
        self._settings = settings
        self._dead: deque[tuple[str, str]] = deque()
        self._alarm = ops.Alarm(settings.heartbeat)
        self._closing = False
        start_thread("treadle-leases", self._renew_and_release, on_death)

    def note_exit(self, session: str, note: str) -> None:
        """Have a session's jobs made pending again at once, with `note` added to their histories."""
        self._dead.append((session, note))
        self._alarm.ring()

    def close(self, timeout: float = 1) -> None:
        """Stop the thread, after waiting up to `timeout` seconds for the releases that are still to be made."""
        deadline = time.monotonic() + timeout
        while self._dead and time.monotonic() < deadline:
            time.sleep(0.005)
        self._closing = True
        self._alarm.ring()

    def _renew_and_release(self) -> None:
        while not self._closing:
            try:
                while self._dead:
                    release(self._engine, *self._dead[0])
                    self._dead.popleft()
                if self.live_sessions:
                    ops.run(self._engine.renew(self.live_sessions, round(self._settings.lease * MICRO)))
            except NewerFormat:
                raise  # This stops the supervisor, since no child that it starts could work.
            except StoreError:
                pass  # The children report an outage.
            self._alarm.run()
