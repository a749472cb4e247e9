"""Puts the jobs of dead workers back in their queues."""

import logging
import time
from contextlib import suppress

from treadle.client.events import publish
from treadle.engines import ops
from treadle.engines.primitives import Increment, StoredEvent, WriteId
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Reply
from treadle.model.errors import StoreError
from treadle.model.fleet import EventKind
from treadle.model.jobs import Outcome
from treadle.policy import stats
from treadle.policy.history import Entry
from treadle.worker.settings import new_session
from treadle.worker.telemetry.lost_jobs import log_lost_jobs

log = logging.getLogger("treadle")

_RETRY_AFTER = 1.0


def release(engine: Engine, session: str, note: str = "", *, if_expired: bool = False) -> None:
    """End a session, and make its jobs pending with `note` added to their histories."""
    was_lost = [each for each in ops.run(engine.sessions()) if each.name == session] if note else []
    if any(each.holds for each in was_lost):
        log_lost_jobs(engine, session)
    while not ops.run(engine.release(session, note, if_expired=if_expired)):
        pass
    if was_lost:  # A lost worker cannot publish this event itself.
        event = StoredEvent(
            EventKind.WORKER_DOWN, time.time_ns() // 1000, worker=session, error="Worker lost."
        )
        with suppress(StoreError):
            ops.run(publish(engine.logs, WriteId(new_session(), 1), [event]))
            one_more = Increment(stats.LOST_WORKERS, stats.LOST_WORKERS, [1], stats.TOTALS_KEPT * MICRO)
            ops.run(engine.counters.add(WriteId(new_session(), 1), [one_more]))


def lost(session: str, now: float, reason: str) -> str:
    """The line for the history of each job that the session held."""
    return Entry(Outcome.LOST, session, None, now, f"Worker lost: {reason}.").line()


class Reaper:
    """Decides when a worker is dead. An outage ends every lease at once, so an expired lease is not yet proof.

    A worker that saw an outage waits a whole lease before it takes another for dead. A worker that has just started
    may have missed an outage, so it gives the others a moment to reconnect.
    """

    def __init__(self, engine: Engine, session: str, lease: float) -> None:
        self._engine = engine
        self._session = session
        self._lease = lease
        self._wait_until = time.monotonic() + min(1.0, lease / 2)
        self._lease_ends: dict[str, int] = {}

    def recover(self, reply: Reply, outage_at: float) -> bool:
        """Give back the jobs of the sessions that the reply names as expired. True if it tried to."""
        if not reply.expired or time.monotonic() < max(self._wait_until, outage_at + self._lease):
            return False
        for session in reply.expired:
            self._lease_ends.setdefault(session, 0)
            log.warning("Worker %s let its lease run out, so its jobs will run again", session)
            note = lost(session, reply.now / MICRO, "its lease ran out")
            try:
                release(self._engine, session, note, if_expired=True)
            except StoreError as error:  # Schedules and pruning must go on, above all in a full store.
                log.warning("The jobs of worker %s have to wait: %s", session, error)
                self._wait_until = time.monotonic() + _RETRY_AFTER
                break
        return True

    def others_proved_alive(self) -> bool:
        """Whether every other worker that holds jobs has shown that it lives, by renewing its lease.

        It is false if one of them has just let go of its jobs, since those may now be there to claim.
        """
        others = [
            each for each in ops.run(self._engine.sessions()) if each.holds and each.name != self._session
        ]
        seen = self._lease_ends
        self._lease_ends = {each.name: seen.get(each.name, each.expires) for each in others}
        return seen.keys() == self._lease_ends.keys() and all(
            each.expires != seen[each.name] and each.lease_left > 0 for each in others
        )
