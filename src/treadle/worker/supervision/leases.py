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
    """Renews the `living` from outside their GIL, and releases the jobs of the dead at once."""

    def __init__(self, engine: Engine, settings: Settings, on_death: OnDeath) -> None:
        self.living: list[str] = []
        self._engine = engine
        self._settings = settings
        self._dead: deque[tuple[str, str]] = deque()
        self._alarm = ops.Alarm(settings.heartbeat)
        self._closing = False
        start_thread("treadle-leases", self._keep, on_death)

    def bury(self, session: str, note: str) -> None:
        self._dead.append((session, note))
        self._alarm.ring()

    def close(self, patience: float = 1) -> None:
        deadline = time.monotonic() + patience
        while self._dead and time.monotonic() < deadline:
            time.sleep(0.005)
        self._closing = True
        self._alarm.ring()

    def _keep(self) -> None:
        while not self._closing:
            try:
                while self._dead:
                    release(self._engine, *self._dead[0])
                    self._dead.popleft()
                if self.living:
                    ops.run(self._engine.renew(self.living, round(self._settings.lease * MICRO)))
            except NewerFormat:
                raise  # This stops the supervisor, since no child that it starts could work.
            except StoreError:
                pass  # The children report an outage.
            self._alarm.run()
