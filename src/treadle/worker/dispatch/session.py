"""A worker's session: its lease, and its agreement with the store on which jobs it holds."""

import logging
import math
from contextlib import suppress

from msgspec import json

from treadle.client.profiles import Profile
from treadle.engines import ops
from treadle.engines.records import MICRO, Demand, Exchange, Handover, Reply
from treadle.model.errors import StoreError
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.claimed import Outcomes
from treadle.worker.dispatch.lease import Lease
from treadle.worker.maintenance.reaper import lost, release

log = logging.getLogger("treadle")

_SYNC_EVERY = 4  # heartbeats


class Session:
    """Makes a worker's exchanges, and keeps track of whether the worker and the store agree on the jobs that it holds.

    They fall out of sync when a reply is lost, a lease runs out, or a running job is cancelled. The next exchange then
    lists the jobs that the worker holds. The store takes back the session's other jobs, and names those in the list
    that are no longer the session's.

    So a cancel takes two exchanges. The store's wake-up for it, which names no line, prompts the first, and that gets
    a `stale` reply. The second gets the job's key in `revoked`. `ClaimedJobs.revoke` then calls `Run.stop`, and
    whatever the job returns or raises after that is discarded.
    """

    def __init__(self, context: WorkerContext) -> None:
        self.lease = Lease(context)
        self.in_sync = False
        self.unconfirmed: Outcomes | None = None  # those that are on their way, or that must be sent again
        self.last_reply: float | None = None
        self.error: StoreError | None = None  # why the store cannot be reached, until it can
        self.outage_at = -math.inf
        self._engine = context.engine
        self.name = context.session
        self._settings = context.settings
        self._clock = context.clock
        self._number = 0
        self._offer = 0  # the number of the exchange whose handovers may still be accepted
        # The jobs that were handed over, and under which offer. They are listed until an exchange is confirmed.
        self._accepted: list[int] = []
        self._accepted_under = 0
        self._sync_at = 0.0
        self._store_time = math.inf

    @property
    def sync_due(self) -> bool:
        """Whether the next exchange should list the held jobs.

        It does so now and then even when in sync, since a failover or a restart from a snapshot can undo exchanges.
        """
        return not self.in_sync or self._clock.monotonic() > self._sync_at

    @property
    def has_unconfirmed_outcomes(self) -> bool:
        unconfirmed = self.unconfirmed  # It is read once, since other threads ask too.
        return bool(unconfirmed and unconfirmed.ended)

    def exchange(
        self,
        demand: Demand,
        outcomes: Outcomes,
        sync: tuple[list[int], Profile] | None,
        sent: float,
        offer_for: int,
    ) -> ops.Op[Reply]:
        """Make one exchange. To bring the two sides in sync, give the held jobs' keys and the worker's profile.

        For the duration `offer_for`, the store may hand jobs over to the slots that the claim leaves free.
        """
        self.unconfirmed = outcomes
        self._number += 1
        request = Exchange(self.name, self._number, round(self._settings.lease * MICRO), demand)
        request.accepted, request.accepted_under = self._accepted, self._accepted_under
        request.offer_for, self._offer = offer_for, self._number
        if sync:
            request.holding, request.profile = sync[0], json.encode(sync[1]).decode()
            self._sync_at = sent + _SYNC_EVERY * self._settings.heartbeat
        reply = yield from self._engine.exchange(request, outcomes.report)
        self.unconfirmed, self._accepted = None, []
        self._note_contact(reply, sent)
        was_in_sync = self.in_sync or sync is not None
        self.in_sync = was_in_sync and not reply.stale and self.lease.has_held_since(sent)
        return reply

    def still_offers(self, handover: Handover) -> bool:
        """Whether the handover answers the latest exchange. If it does not, the store has taken its job back."""
        return handover.offer == self._offer

    def accept(self, handover: Handover) -> bool:
        """Count a job that was handed over as held, if the store still does. Returns whether to start it."""
        is_repeat = handover.claims.keys[0] in self._accepted
        if is_held := self.in_sync and self.still_offers(handover) and not is_repeat:
            self._accepted += handover.claims.keys
            self._accepted_under = handover.offer
        return is_held

    def withdraw_offer(self) -> None:
        """Accept no more handovers until the next exchange, so that none gets ahead of one that was declined."""
        self._offer = 0

    def _note_contact(self, reply: Reply, sent: float) -> None:
        self.last_reply = self._clock.monotonic()
        self._clock.adjust(reply.now, sent)
        self.lease.renewed(sent)
        # A gap is measured by the store's clock, which also shows a machine that slept or a clock that was set forward.
        if reply.now > self._store_time + self._settings.lease / 2 * MICRO:
            self.outage_at = self.last_reply
        self._store_time = reply.now
        if self.error:
            log.info("The store is back")
            self.error = None

    def note_outage(self, error: StoreError) -> None:
        if self.error is None:
            log.warning("%s Jobs that are running go on, and the worker keeps trying.", error)
        self.error, self.outage_at = error, self._clock.monotonic()

    def close(self) -> None:
        """End the session, and give back any job that the store still counts as this worker's."""
        release(self._engine, self.name)

    def close_after_crash(self, error: BaseException) -> None:
        """End the session now, and not when its lease runs out. A job may be to blame, so its jobs count a crash."""
        if self.last_reply is not None:
            with suppress(StoreError):
                release(self._engine, self.name, lost(self.name, self._clock.now(), repr(error)))
