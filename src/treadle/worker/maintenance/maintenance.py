"""The thread on which a worker recovers dead workers' jobs, fires schedules and prunes finished jobs.

These calls can be slow, so they are kept off the thread that feeds the worker and renews its lease. Each exchange
says what is due, and this thread acts on the latest of them.
"""

import logging
import threading
import time
from collections.abc import Callable

from msgspec import structs

from treadle.client.relay import Relay
from treadle.engines import ops
from treadle.engines.records import Report
from treadle.model.errors import StoreError, StoreUnavailable
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.claimed import Outcomes
from treadle.worker.dispatch.dispatcher import Dispatcher, Exchanged
from treadle.worker.dispatch.override_watch import READ_EVERY
from treadle.worker.maintenance.pruner import Pruner
from treadle.worker.maintenance.reaper import Reaper
from treadle.worker.maintenance.scheduler import Scheduler
from treadle.worker.maintenance.tag_watch import TagWatch

log = logging.getLogger("treadle")

_BURST_POLL = 0.05
_RETRY_AFTER = 1.0


class Maintenance:
    """Runs the reaper, the scheduler, the pruner and the tag watch whenever an exchange shows work for one.

    In a burst, it calls `on_drained` once neither the dispatcher nor maintenance has anything left to do.
    """

    def __init__(
        self,
        context: WorkerContext,
        dispatcher: Dispatcher,
        relay: Relay | None,
        on_drained: Callable[[], None] | None,
    ) -> None:
        self._dispatcher = dispatcher
        self._relay = relay
        self._on_drained = on_drained
        self._reaper = Reaper(context.engine, context.session, context.settings.lease)
        self._scheduler = Scheduler(context.engine, context.registry)
        self._pruner = Pruner(context.engine, context.registry, context.settings.keep)
        self._tag_watch = TagWatch(context)
        self._alarm = ops.Alarm(READ_EVERY)
        self._closing = threading.Event()
        self._changed_at = 0.0
        # The dispatcher's thread writes these two.
        self._latest: Exchanged | None = None
        self._finished = 0

    def after_exchange(self, exchanged: Exchanged) -> None:
        """Wake the thread if anything is due. Waking it for every exchange would cost as much as a job."""
        reply = structs.replace(exchanged.reply, claims=None)  # Keeping any job would keep its arguments.
        self._latest = structs.replace(exchanged, reply=reply, outcomes=Outcomes(Report(), [], []))
        self._finished += len(exchanged.outcomes.ended)
        if exchanged.reply.claims:
            self._tag_watch.note_claims(exchanged.reply.claims)
        if (
            reply.expired
            or self._tag_watch.is_due
            or self._scheduler.is_due(reply, exchanged.schedules)
            or self._pruner.is_due(self._finished, reply.now)
            or (exchanged.idle and self._on_drained)
        ):
            self._alarm.ring()

    def run(self) -> None:
        while not self._closing.is_set():
            has_work = self._pruner.has_more or self._alarm.run()
            if self._latest and not self._closing.is_set():
                try:
                    if has_work:
                        self._maintain(self._latest)
                    self._look_for_overrides()
                except StoreError as error:
                    if not isinstance(error, StoreUnavailable):  # The dispatcher logs an outage.
                        log.warning("Maintenance has to wait: %s", error)
                    self._closing.wait(_RETRY_AFTER)

    def close(self) -> None:
        self._closing.set()
        self._alarm.ring()

    def _maintain(self, exchanged: Exchanged) -> None:
        reply, may_end_burst = exchanged.reply, exchanged.idle and self._on_drained is not None
        if self._tag_watch.is_due:
            self._tag_watch.read()
        if exchanged.sent >= self._changed_at:  # An older reply asks for what has been done since.
            changed = self._reaper.recover(reply, exchanged.outage_at)
            if self._dispatcher.claiming:
                changed |= self._scheduler.declare_and_fire(reply, exchanged.schedules)
            if changed:
                self._ask_for_exchange()
        if self._pruner.has_more or self._pruner.is_due(self._finished, reply.now) or may_end_burst:
            self._pruner.prune(self._finished, reply.now)
        if may_end_burst and exchanged.sent > self._changed_at and not self._pruner.has_more:
            self._try_to_end_burst(exchanged)

    def _look_for_overrides(self) -> None:
        if (overrides := self._dispatcher.overrides).is_due:
            overrides.read()
            if overrides.has_news:
                self._dispatcher.wake()

    def _try_to_end_burst(self, exchanged: Exchanged) -> None:
        """End the burst once every other worker that holds jobs proves alive, so that no dead one's jobs are left."""
        assert self._on_drained
        if not self._reaper.others_proved_alive():
            self._closing.wait(_BURST_POLL)
            self._ask_for_exchange()
        elif self._relay and (
            ops.run(self._relay.flush(is_worker=True)) or self._relay.moved_at > exchanged.sent
        ):
            self._ask_for_exchange()
        elif self._dispatcher.is_up_to_date(exchanged):
            self._on_drained()

    def _ask_for_exchange(self) -> None:
        """Treat every reply so far as out of date, and have the dispatcher get a new one."""
        self._changed_at = time.monotonic()
        self._dispatcher.wake()
