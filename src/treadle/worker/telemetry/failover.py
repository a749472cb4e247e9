"""Lets one process of a failover group work, while the others stand by."""

import logging
import math
import time

from treadle.engines import ops
from treadle.engines.primitives import Locks
from treadle.engines.records import MICRO
from treadle.worker.dispatch.dispatcher import Dispatcher
from treadle.worker.settings import Settings

log = logging.getLogger("treadle")


class Failover:
    """Elects a group's leader, and lets this process claim jobs only while it leads.

    The leader holds a lock named after the group. The lock lasts as long as the leader's lease, so a worker stays
    the leader for exactly as long as it keeps its jobs.
    """

    def __init__(
        self, locks: Locks, group: str, session: str, settings: Settings, dispatcher: Dispatcher
    ) -> None:
        self.leading = False
        self._locks = locks
        self._group = group
        self._session = session
        self._settings = settings
        self._dispatcher = dispatcher
        self._last_answer = math.inf
        self._wait_until = 0.0
        dispatcher.claim_until(0)

    def elect(self) -> float:
        """Try to become or remain the leader. Returns the seconds until the next try."""
        sent, lease = time.monotonic(), self._settings.lease
        if not self.leading:
            if self._dispatcher.session.error or sent > self._last_answer + lease / 2:
                # An outage of the store ends every lease, so a standby gives the leader time to renew its own.
                self._wait_until = sent + lease / 2
            if sent < self._wait_until or not self._dispatcher.claiming:
                self._last_answer = sent
                return self._settings.heartbeat
        leader, lease_left = ops.run(self._locks.acquire(self._group, self._session))
        self._last_answer, leading = time.monotonic(), leader == self._session
        if leading != self.leading:
            log.info("Now %s the group %s", "leading" if leading else "standing by in", self._group)
        self.leading = leading
        self._dispatcher.claim_until(sent + lease_left / MICRO if leading else 0)
        return min(self._settings.heartbeat, lease_left / MICRO + 0.005)
