"""The worker's side of the exchange: one call settles what has ended, renews the lease and claims more.

It has a thread of its own, and sends the next exchange while the last claims run.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from treadle.client.moves import refuse_unfinished_move
from treadle.client.room import delete_oldest
from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_JOBS, MICRO, Reply, Report
from treadle.model.errors import StoreError, StoreFull, StoreUnavailable
from treadle.tasks.registry import Registry
from treadle.worker.clock import StoreClock
from treadle.worker.dispatch.claimed import MANY, Delivery, Holdings
from treadle.worker.dispatch.flights import Flight, Flights
from treadle.worker.dispatch.heartbeat import Heartbeat
from treadle.worker.dispatch.prefetch import HAND_BACK_AFTER, TRICKLE, Pace
from treadle.worker.dispatch.session import Turns
from treadle.worker.execution.batches import Batches
from treadle.worker.execution.host import Host
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.rates import Margins
from treadle.worker.execution.run import Ended
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.slots import Slots
from treadle.worker.maintenance.reaper import Reaper, lost, release
from treadle.worker.maintenance.scheduler import Scheduler
from treadle.worker.settings import Settings

log = logging.getLogger("treadle")

_PROGRESS_EVERY = 0.05
_RETRY_AFTER = 0.1
_BURST_POLL = 0.05


class Dispatcher:
    """`on_change` is called when the worker should look at `drained`, `claiming` or its runs again."""

    def __init__(
        self,
        engine: Engine,
        registry: Registry,
        settings: Settings,
        session: str,
        clock: StoreClock,
        loop: Loop,
        on_change: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._registry = registry
        self._settings = settings
        self._session = session
        self._clock = clock
        self._on_change = on_change
        self._alarm = ops.Alarm()
        self._pace = Pace(settings.concurrency)
        self._reaper = Reaper(engine, session, settings)
        self._scheduler = Scheduler(engine, registry)
        self.heartbeat = Heartbeat(engine, session, settings)
        self.slots = Slots(settings.concurrency, self._alarm.ring)
        self.host = Host(engine, session, clock, self.slots, self._alarm.ring)
        batches, margins = Batches(self.slots), Margins()
        self.settler = Settler(engine, registry, session, clock, loop, batches)
        self.holdings = Holdings(self.slots, self._pace, margins, self.host, batches, self.settler)

        self.on_exchange: Callable[[Report, Ended, Reply], None] = lambda report, ended, reply: None
        self.burst = False
        self.drained = False
        self.claiming = True
        self.claimed = 0
        self.last_reply: float | None = None
        self.trouble: StoreError | None = None
        self._claim_until = math.inf
        self._leave_by: float | None = None
        self._turns = Turns(session, registry, settings, self.holdings, self._scheduler, margins)
        self._flights = Flights(engine, self.holdings.admit)
        self._summoned = False
        self._stirred = False  # whether work may have come up in queues that this round has passed
        self._more_to_claim = True
        self._had_no_slot = False
        self._next_turn = self._gather_until = 0.0

    @property
    def spent(self) -> bool:
        """Whether it has claimed its `max_jobs`."""
        return self._jobs_allowed() <= 0

    def _jobs_allowed(self) -> float:
        return (self._settings.max_jobs or math.inf) - self.claimed + self.holdings.handed_back

    @property
    def has_begun_max_jobs(self) -> bool:
        # `spent` is read again, because a job may have gone back while the others were looked at.
        return self.spent and not self.holdings.may_hand_back(time.monotonic()) and self.spent

    @property
    def unreported(self) -> bool:
        """Whether the store has yet to confirm how some jobs ended."""
        return self._flights.unreported

    def stop_claiming(self) -> None:
        self.claiming = False
        self._alarm.ring()

    def claim_until(self, deadline: float) -> None:
        """Past the deadline it stands by, until it is given another."""
        self._claim_until = deadline
        self._alarm.ring()

    def resize(self, concurrency: int) -> None:
        self.slots.resize(concurrency)
        self._settings = self._turns.settings = structs.replace(self._settings, concurrency=concurrency)
        self._pace.slots = concurrency
        self._alarm.ring()

    def leave(self, by: float) -> None:
        """Report what has ended and close the session, trying until `by` if the store is away."""
        self._leave_by = by
        self.stop_claiming()

    def run(self) -> None:
        self._registry.on_change.append(self._summon)
        try:
            with self._engine.signals.on_work(self._hear_of_work):
                while not self._step():
                    pass
        except BaseException as error:
            # A job may be to blame, so this counts as a crash. The lease would give the jobs back too, but later.
            with suppress(StoreError):
                if self.last_reply is not None:
                    release(self._engine, self._session, lost(self._session, self._clock.now(), repr(error)))
            raise
        finally:
            self._registry.on_change.remove(self._summon)

    def _summon(self) -> None:
        self._summoned = True
        self._alarm.ring()

    def _hear_of_work(self, line: str) -> None:
        if not line or self._turns.serves(line):
            self._summon()

    def _step(self) -> bool:
        """Wait, or take a turn. True once the session is closed."""
        self.holdings.hand_back(everything=not self.claiming and not self.spent)
        try:
            if (pause := self._pause()) <= 0:
                self._take_turn()
            elif self.holdings.received:
                self.holdings.admit()
            elif self._leave_by is not None:
                release(self._engine, self._session)
                return True
            elif (gathering := self._gather_until - time.monotonic()) > 0:
                time.sleep(gathering)  # deaf to the alarm, which every job would ring
            else:
                self._alarm.timeout = min(pause, HAND_BACK_AFTER / 4) if self.slots.ready else pause
                self._alarm.run()
        except StoreError as error:
            self.holdings.admit()
            return self._recover(error)
        return False

    def _pause(self) -> float:
        """How long until there is a reason for a turn."""
        if self._flights.out or not self._turns.in_step or (self._more_to_claim and self._wanted()):
            return 0
        if self._had_no_slot and self.slots.any_lent and self.slots.free > self.holdings.waiting:
            return 0  # Some jobs are claimed only for a free slot, and a waiting job has just lent one.
        if self.settler.ended or self._summoned:
            return self._gather_until - time.monotonic() if self.claiming else 0
        due = self._next_turn
        if self.host.progress:
            due = min(due, (self.last_reply or 0) + _PROGRESS_EVERY)
        return due - time.monotonic()

    def _wanted(self) -> int:
        """At most half of the claim-ahead at a time, so that one batch runs while the next is fetched."""
        if not self.claiming or time.monotonic() > self._claim_until:
            return 0
        slots, ahead = self.slots, self._pace.ahead
        room = min(
            slots.free + ahead - self.holdings.waiting,
            self._settings.concurrency + ahead // 2,
            max(slots.free, self._pace.most),
        )
        return int(max(0, min(room, MAX_BATCH_JOBS, self._jobs_allowed())))

    def _take_turn(self) -> None:
        if self.last_reply is None:
            ops.run(refuse_unfinished_move(self._engine))
        summoned = self._summoned
        if not self._flights.out:
            self._send(max(0, self.slots.free - self.holdings.waiting), compare=self._turns.must_compare)
        if self._store_is_the_bottleneck():
            self._send(0, compare=False)
        was_idle = not (self.holdings.runs or self.holdings.waiting)  # once what has ended is on its way
        flight, reply = self._flights.land()
        got = self._take_in(flight, reply)
        # Where work comes faster than a job a turn, or others get to it first, a later turn serves more jobs.
        crowded = not self._more_to_claim and (
            1 < got < TRICKLE or (summoned and was_idle and not (got or flight.ended))
        )
        self._gather_until = time.monotonic() + self._pace.gather_for if crowded else 0
        if self.claiming and self._turns.in_step:
            self._next_turn = min(self._next_turn, time.monotonic() + self._scheduler.attend(reply))
        if (
            self.burst
            and was_idle
            and not (got or self._more_to_claim or reply.throttled)
            and self._pause() > 0
        ):
            self._end_burst()
        if reply.revoked or self.drained or not self.claiming or self.spent:
            self.holdings.admit()
            self._on_change()

    def _store_is_the_bottleneck(self) -> bool:
        """Whether a large claim has just come and the one before has run, so the store should not wait for us."""
        return (
            self.holdings.received is not None
            and self._flights.can_follow
            and self._more_to_claim
            and not (self.slots.ready or self._settings.max_jobs or self._turns.must_compare)
            and self._wanted() >= MANY
            and not self.holdings.has_revoked()
        )

    def _send(self, slots: int, *, compare: bool) -> None:
        summoned, self._summoned = self._summoned, False
        report, ended = self._flights.owed = self._flights.owed or self.holdings.report()
        jobs = max(0, self._wanted() - len(self.settler.ended))  # or claims could outrun the reports
        turn = self._turns.next(
            jobs, slots, len(ended), self.slots.crowded_tasks(), burst=self.burst, compare=compare
        )
        self._stirred = turn.demand.until_queue is not None and (self._stirred or summoned or bool(ended))
        self._flights.send(turn, report, ended)

    def _take_in(self, flight: Flight, reply: Reply) -> int:
        """Returns how many jobs it brought."""
        demand, self.last_reply = flight.turn.demand, time.monotonic()
        self._turns.answered(flight.turn, reply)
        self._clock.adjust(reply.now, flight.sent)
        self.heartbeat.renewed(flight.sent)
        if reply.revoked:
            self.holdings.revoke(reply.revoked)
        self.on_exchange(flight.report, flight.ended, reply)
        got = len(reply.claims.keys) if reply.claims else 0
        if not self.heartbeat.has_held_since(flight.sent):
            self._turns.in_step = False  # after so long a pause, the claims may be another's by now
        elif reply.claims:
            self.holdings.receive(
                Delivery(reply.claims, self._turns.tasks, demand.gates, flight.sent, self.last_reply)
            )
            self.claimed += got
        # A claim can end early at a gate, at a job's size or expiry, or after too many queues.
        ended_early = bool(got and (demand.gates or reply.cut)) or reply.stopped_after is not None
        self._more_to_claim = (
            got >= demand.jobs or ended_early or (demand.until_queue is not None and self._stirred)
        )
        self._had_no_slot = got >= demand.slots
        self._pace.claimed(got, cut=reply.cut)
        self._pace.exchanged(self.last_reply - flight.sent, got + len(flight.ended))
        self._note(reply)
        return got

    def _note(self, reply: Reply) -> None:
        now, store_time = time.monotonic(), reply.now / MICRO
        if self.trouble:
            log.info("The store is back")
            self.trouble = None
        until_due = math.inf if reply.next_due is None else (reply.next_due - reply.now) / MICRO
        self._next_turn = now + (0 if reply.more else min(until_due, self._settings.heartbeat))
        self._reaper.heard(reply.expired, store_time)

    def _end_burst(self) -> None:
        """A burst leaves no dead worker's jobs behind."""
        self.drained = self._reaper.all_accounted_for() and not self._summoned
        self._next_turn = min(self._next_turn, time.monotonic() + _BURST_POLL)

    def _recover(self, error: StoreError) -> bool:
        """A store that is away or full is waited for. One that refuses the first call is set up wrongly."""
        with suppress(StoreError):
            if isinstance(error, StoreFull) and ops.run(delete_oldest(self._engine)):
                self._turns.in_step = False
                return False
        if self.last_reply is None and (self.burst or not isinstance(error, StoreUnavailable | StoreFull)):
            raise error
        if self.trouble is None:
            log.warning("%s Jobs that are running go on, and the worker keeps trying.", error)
        self.trouble, self._turns.in_step = error, False
        self._reaper.troubled()
        if self._leave_by is not None and (
            time.monotonic() > self._leave_by or not (self.unreported or self.holdings.runs)
        ):
            return True
        time.sleep(_RETRY_AFTER)
        return False
