"""The thread on which a worker moves committed jobs from the outbox into the store."""

import logging
import time

from treadle.client.relay import Relay
from treadle.engines import ops
from treadle.engines.records import OUTBOX
from treadle.model.errors import StoreError

log = logging.getLogger("treadle")

_QUICKEST_POLL, _SLOWEST_POLL = 0.005, 0.5
_IDLE_FROM = 0.08  # Once polls are this far apart, producers are asked to announce their jobs.
_PATIENCE = 1.0  # How long another worker is left to move the batch that it has staged.
_SWEEP_EVERY = 3600


class Relayer:
    """Polls the outbox often while jobs keep coming, and otherwise waits to be told of them."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._alarm = ops.Alarm(_QUICKEST_POLL)
        self._closing = self.is_failing = False
        self._sweep_at = time.monotonic() + _SWEEP_EVERY / 60

    def run(self) -> None:
        with self._relay.outbox.engine.wakeups.on_work(self._hear_of_work):
            while not self._closing:
                try:
                    ops.run(self._step())
                    self.is_failing = False
                except StoreError as error:
                    if not self.is_failing:
                        log.warning("Jobs in the outbox have to wait: %s", error)
                    self.is_failing, self._alarm.timeout = True, _SLOWEST_POLL
                self._alarm.run()

    def close(self) -> None:
        self._closing = True
        self._alarm.ring()

    def _hear_of_work(self, line: str) -> None:
        if line == OUTBOX:
            self._alarm.ring()

    def _step(self) -> ops.Op[None]:
        """Move a batch if there is one, and choose when to look again."""
        outbox, pause = self._relay.outbox, self._alarm.timeout
        rows, announces = yield from outbox.look()
        if rows:
            moved = yield from self._relay.move_batch(is_worker=True, patience=_PATIENCE)
            self._alarm.timeout = 0 if moved else _QUICKEST_POLL
            if announces and pause < _IDLE_FROM:
                yield from outbox.announce(False)
        else:
            self._alarm.timeout = min(max(2 * pause, _QUICKEST_POLL), _SLOWEST_POLL)
            if not announces and pause >= _IDLE_FROM:
                yield from outbox.announce(True)
        if time.monotonic() > self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_EVERY
            yield from self._relay.sweep_steps()
