"""Lets one process of a failover group work, while the others stand by."""

import logging
import math
import time

from treadle.engines import ops
from treadle.engines.records import MICRO
from treadle.engines.reporting import Roster
from treadle.worker.dispatch.dispatcher import Dispatcher
from treadle.worker.settings import Settings

log = logging.getLogger("treadle")


class Failover:
    """The lead lasts as long as its holder's lease, so whatever keeps a worker's jobs also keeps it the lead."""

    def __init__(
        self, roster: Roster, group: str, session: str, settings: Settings, dispatcher: Dispatcher
    ) -> None:
        self.leading = False
        self._roster = roster
        self._group = group
        self._session = session
        self._settings = settings
        self._dispatcher = dispatcher
        self._last_answer = math.inf
        self._calm_from = 0.0
        dispatcher.claim_until(0)

    def elect(self) -> float:
        """A callback."""
        sent, lease = time.monotonic(), self._settings.lease
        if not self.leading:
            if self._dispatcher.trouble or sent > self._last_answer + lease / 2:
                # An outage ends every lease, so the leader gets time to return.
                self._calm_from = sent + lease / 2
            if sent < self._calm_from or not self._dispatcher.claiming:
                self._last_answer = sent
                return self._settings.heartbeat
        leader, lease_left = ops.run(self._roster.lead(self._group, self._session))
        self._last_answer, leading = time.monotonic(), leader == self._session
        if leading != self.leading:
            log.info("Now %s the group %s", "leading" if leading else "standing by in", self._group)
        self.leading = leading
        self._dispatcher.claim_until(sent + lease_left / MICRO if leading else 0)
        return min(self._settings.heartbeat, lease_left / MICRO + 0.005)
