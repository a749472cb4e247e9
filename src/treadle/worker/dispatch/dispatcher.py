"""The loop that feeds a worker: it gathers outcomes, exchanges them with the store for new jobs, and starts those.

The dispatcher has a thread of its own, and other threads leave it requests through `wake`, `claim_until`,
`stop_claiming` and `leave`. The jobs from one exchange are started just after the next exchange has been sent, so that
the worker and the store work at the same time.

Between exchanges, a store may hand a job straight to a free slot. The engine's listener starts that job through
`take_handover`, while the dispatcher waits. No other thread changes the state of the dispatcher and its parts.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from treadle.client.imports import refuse_unfinished_import
from treadle.client.room import delete_oldest
from treadle.client.timetable import ScheduleSpec
from treadle.engines import ops
from treadle.engines.formats import NewerFormat
from treadle.engines.records import BUSY_OFFER_LASTS, MAX_BATCH_JOBS, MICRO, Demand, Handover, Reply
from treadle.model.errors import StoreError, StoreFull, StoreUnavailable
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.arrivals import Arrivals
from treadle.worker.dispatch.claimed import ClaimedJobs, IncomingClaims, Outcomes
from treadle.worker.dispatch.demands import Demands
from treadle.worker.dispatch.override_watch import OverrideWatch
from treadle.worker.dispatch.prefetch import HAND_BACK_AFTER, Prefetch
from treadle.worker.dispatch.report_delay import ReportDelay
from treadle.worker.dispatch.rivals import Rivals
from treadle.worker.dispatch.session import Session
from treadle.worker.execution.host import Host
from treadle.worker.execution.rates import Margins
from treadle.worker.execution.settler import Settler

_PROGRESS_EVERY = 0.05
_RETRY_AFTER = 0.1
_HANDOVER_PATIENCE = 0.01


class _InFlight(Struct, frozen=True):
    """An exchange that has been sent."""

    demand: Demand
    outcomes: Outcomes
    sent: float
    was_woken: bool
    was_empty: bool  # whether the worker held no other job
    wait_for_reply: Callable[[], Reply]


class Exchanged(Struct, frozen=True):
    """What the dispatcher's listeners are told after each exchange. They must not wait for the store."""

    outcomes: Outcomes
    reply: Reply
    sent: float
    outage_at: float  # when the worker was last out of touch with the store
    schedules: dict[str, ScheduleSpec] | None  # those that the store knows the worker to declare, if in sync
    idle: bool  # whether the worker holds no job, and the store has none for it


class Dispatcher:
    """Decides when a worker exchanges with the store, and passes the claimed jobs on to its slots.

    `alarm` ends the dispatcher's wait. Slots ring it when a job ends, and the host when a job reports progress.
    """

    def __init__(self, context: WorkerContext, alarm: ops.Alarm, settler: Settler, host: Host) -> None:
        self._engine = context.engine
        self._registry = context.registry
        self._settings = context.settings
        self._clock = context.clock
        self._alarm = alarm
        self._slots = context.slots
        self._host = host
        margins = Margins()
        self._arrivals, self._rivals = Arrivals(), Rivals()
        self._prefetch = Prefetch(context.slots, context.clock, self._arrivals, self._rivals)
        self.overrides = OverrideWatch(context.engine)
        self._demands = Demands(context, host, margins, self.overrides)
        self.session = Session(context)
        self.claimed = ClaimedJobs(context.slots, settler, host, self._prefetch, margins, self.session.lease)
        self.listeners: list[Callable[[Exchanged], None]] = []
        self._report_delay = ReportDelay(self._arrivals)
        self._requested = ops.Alarm()  # It rings with `alarm` for a request, but not when a job ends.
        self._stepping = threading.Lock()
        self._handover_error: Exception | None = None
        self._last_sent = 0.0
        self._unannounced: Exchanged | None = None

        # What other threads have asked for.
        self.claiming = True
        self._claim_from, self._claim_until = -math.inf, math.inf
        self._leave_by: float | None = None
        self._woken = False

        # What the last exchange means for the next.
        self._store_has_more = True
        self._lacked_a_slot = False  # whether it may have left a job that is claimed only for a free slot
        self._due_at = 0.0  # when to exchange if nothing happens sooner
        self._rest_until = 0.0  # the end of a pause that lets jobs collect, or the store recover

    def wake(self) -> None:
        """Ask for an exchange soon, because the store may have something new."""
        self._woken = True
        self._ring()

    def claim_until(self, deadline: float) -> None:
        """Claim jobs only until this monotonic time, unless a later call moves it."""
        self._claim_until = deadline
        self._ring()

    def pause_claiming(self, seconds: float) -> None:
        """Claim nothing for this long."""
        self._claim_from = self._clock.monotonic() + seconds

    def stop_claiming(self) -> None:
        """Claim and start no more jobs. Exchanges go on, to report outcomes and renew the lease."""
        self.claiming = self.claimed.may_start = False
        self._ring()

    def leave(self, by: float) -> None:
        """Report what has ended and close the session. If the store is away, keep trying until `by`."""
        self._leave_by = by
        self.stop_claiming()

    def _ring(self) -> None:
        self._requested.ring()
        self._alarm.ring()

    def is_up_to_date(self, exchanged: Exchanged) -> bool:
        """Whether no exchange has been asked for or sent since this one."""
        return not self._woken and exchanged.sent == self._last_sent

    @property
    def has_begun_max_jobs(self) -> bool:
        """Whether the worker has claimed its `max_jobs`, and none of them can still go back unstarted."""
        if self._jobs_allowed() > 0 or self.claimed.may_hand_back(self._clock.monotonic()):
            return False
        return self._jobs_allowed() <= 0  # A job may have gone back while the others were looked at.

    def _jobs_allowed(self) -> float:
        return (self._settings.max_jobs or math.inf) - self.claimed.total + self.claimed.handed_back

    def run(self) -> None:
        """Dispatch until the session is closed."""
        self._registry.on_change.append(self.wake)
        try:
            wakeups = self._engine.wakeups
            with (
                wakeups.on_work(self._hear_of_work),
                wakeups.on_handover(self.session.name, self.take_handover),
            ):
                while (pause := self._step_until_idle()) is not None:
                    self._wait(pause)
        except BaseException as error:
            self.session.close_after_crash(error)
            raise
        finally:
            self._registry.on_change.remove(self.wake)

    def _hear_of_work(self, line: str) -> None:
        """Wake for jobs that this worker would claim. A wake-up with no line, as for a cancel, wakes every worker."""
        if not line or self._demands.covers(line):
            self._rivals.note_wake_up(line)
            self.wake()

    def take_handover(self, handover: Handover) -> None:
        """Start a job that the store has handed over, or else ask for the exchange that puts it back."""
        if not self.session.still_offers(handover):
            return
        is_taken = False
        if self._stepping.acquire(timeout=_HANDOVER_PATIENCE):
            try:
                is_taken = self._start_handover(handover)
            except Exception as error:  # The listener would take it for a broken connection.
                self._handover_error = error
            finally:
                self._stepping.release()
        if not is_taken and self.session.still_offers(handover):
            self.session.withdraw_offer()
            self.wake()

    def _start_handover(self, handover: Handover) -> bool:
        # A message that was held up may be of a job that has since been cancelled, or whose queue is now paused.
        is_fresh = handover.sent / MICRO > self._clock.now() - HAND_BACK_AFTER
        has_slot = self._slots.free > self._waiting and self._jobs_wanted()
        if not (is_fresh and has_slot and self.session.accept(handover)):
            return False
        now = self._clock.monotonic()
        self.claimed.start(IncomingClaims(handover.claims, self._demands.tasks, {}, self._last_sent, now))
        self._arrivals.note(now)
        return True

    def _step_until_idle(self) -> float | None:
        with self._stepping:
            if self._handover_error:
                raise self._handover_error
            while (pause := self.step()) == 0:
                pass
            return pause

    def _wait(self, pause: float) -> None:
        """Wait for the next step. Only an urgent outcome cuts a rest short, and only a request a report's delay."""
        if (rest := min(pause, self._time_to_rest())) > 0 and not self._outcomes_are_urgent:
            time.sleep(rest)  # The alarms are ignored, since every job that ends or arrives would ring one.
            return
        delay = self._time_until_report()
        alarm = self._requested if delay else self._alarm
        alarm.timeout = min(pause, delay) if delay else pause
        alarm.run()

    def step(self) -> float | None:
        """Do what is due. Returns the seconds until the next step, or None once the session is closed."""
        # This is read first, so that the rest of the step sees every outcome from before the request to leave.
        leaving, now = self._leave_by is not None, self._clock.monotonic()
        # A worker that stops because it has claimed its `max_jobs` still runs them. Any other stop hands them back.
        if self.claiming or self._jobs_allowed() <= 0:
            at_limit = self._slots.has_surplus_at_wait_limit()  # Each that started could go past the limit.
            self.claimed.hand_back_prefetched(claimed_before=math.inf if at_limit else now - HAND_BACK_AFTER)
        else:
            self.claimed.hand_back_unstarted()
        try:
            # 1. Gather outcomes, and send them in a new exchange.
            in_flight = (
                self._send() if self._time_to_rest() <= 0 and self._time_until_exchange() <= 0 else None
            )
            # 2. While the store works on that, finish with the previous exchange.
            self._announce()
            self.claimed.start_incoming()
            # 3. Take the new exchange's reply. Its jobs start in the next step, which follows at once.
            if in_flight:
                self._receive(in_flight)
                return 0
            pause = self._time_until_exchange()
            if leaving and pause > 0:
                self.session.close()
                return None
        except StoreError as error:
            return self._recover(error)
        if self._slots.ready:
            pause = min(pause, HAND_BACK_AFTER / 4)
        return max(pause, self._time_to_rest(), 0)

    def _time_to_rest(self) -> float:
        is_cut_short = self.claimed.outcome_count and self._outcomes_are_urgent
        return 0 if is_cut_short else self._rest_until - self._clock.monotonic()

    @property
    def _outcomes_are_urgent(self) -> bool:
        """Whether an outcome ends a rest, because something may be waiting for it and the store can take it."""
        return self._report_delay.has_waiters(self._clock.monotonic()) and not self.session.error

    def _time_until_exchange(self) -> float:
        has_room_for_more = self._store_has_more and self._jobs_wanted()
        woken = self._woken and self._leave_by is None  # Steady wake-ups must not keep the session open.
        if woken or has_room_for_more or not self.session.in_sync:
            return 0
        # A slot can come free with no outcome to report: its job lends it, or was reported before it had left.
        if self._lacked_a_slot and self._slots.free > self._waiting:
            return 0
        due_at = self._due_at
        if self._host.progress:
            due_at = min(due_at, (self.session.last_reply or 0) + _PROGRESS_EVERY)
        until_due = due_at - self._clock.monotonic()
        return min(until_due, self._time_until_report()) if self.claimed.outcome_count else until_due

    def _time_until_report(self) -> float:
        """How much longer outcomes may wait for an exchange that is made for another reason."""
        if self._store_has_more or not self.claiming:
            return 0
        return max(0, self._report_delay.until - self._clock.monotonic())

    @property
    def _waiting(self) -> int:
        """How many claimed jobs have no slot yet."""
        return len(self._slots.ready) + len(self.claimed.incoming_keys)

    def _jobs_wanted(self) -> int:
        if not self.claiming or not self._claim_from <= self._clock.monotonic() <= self._claim_until:
            return 0
        allowed = self._jobs_allowed() - len(self.claimed.incoming_keys)
        return int(min(self._prefetch.jobs_to_claim(self._waiting), MAX_BATCH_JOBS, allowed))

    def _send(self) -> _InFlight:
        """Gather the outcomes, work out what to claim, and send both to the store."""
        session, claimed = self.session, self.claimed
        if session.last_reply is None:
            ops.run(refuse_unfinished_import(self._engine))
            self.overrides.read()
        sent = self._last_sent = self._clock.monotonic()
        woken, self._woken = self._woken, False
        self._rivals.note_exchange()
        if self._demands.follow_registry():
            session.in_sync = False  # Only a sync sends the store the new profile.

        # Outcomes that an exchange failed to deliver go again before any new ones.
        outcomes = session.unconfirmed or claimed.take_outcomes()
        # Those that did not fit in the report make the claim smaller. Otherwise they could pile up without end.
        jobs = max(0, self._jobs_wanted() - claimed.outcome_count)
        free_slots = max(0, self._slots.free - self._waiting)
        demand = self._demands.next(jobs, free_slots, new_work=woken or bool(outcomes.ended))
        sync = None
        if session.sync_due:
            sync = [*claimed.runs, *claimed.incoming_keys], self._demands.profile(afresh=not session.in_sync)
        was_empty = not (claimed.runs or claimed.incoming_keys)
        wait_for_reply = ops.start(session.exchange(demand, outcomes, sync, sent, self._offer_for(was_empty)))
        return _InFlight(demand, outcomes, sent, woken, was_empty, wait_for_reply)

    def _offer_for(self, is_empty: bool) -> int:
        """For how long the store may hand jobs over after the next exchange, in microseconds."""
        if self._host.burst or self._prefetch.in_flood:
            return 0
        # An idle worker's offer lasts until a little after its next exchange is due.
        return round(1.1 * self._settings.heartbeat * MICRO) if is_empty else BUSY_OFFER_LASTS

    def _receive(self, request: _InFlight) -> None:
        """Wait for the reply, and do only what the next exchange depends on. The next step does the rest."""
        session, reply = self.session, request.wait_for_reply()
        if reply.stale:
            # Some prefetched jobs may have been cancelled, and should not start before the sync says which.
            self.claimed.hand_back_prefetched()
        self.claimed.revoke(reply.revoked)
        if reply.claims:
            tasks, now = self._demands.tasks, self._clock.monotonic()
            self.claimed.receive(IncomingClaims(reply.claims, tasks, request.demand.gates, request.sent, now))
        self._plan_next_exchange(request, reply)
        expects_jobs = (
            reply.claims or reply.throttled or reply.more or self._store_has_more or self._lacked_a_slot
        )
        idle = request.was_empty and session.in_sync and not expects_jobs
        schedules = self._demands.schedules if session.in_sync else None
        self._unannounced = Exchanged(
            request.outcomes, reply, request.sent, session.outage_at, schedules, idle
        )

    def _announce(self) -> None:
        """Tell the listeners of the last exchange, if they have yet to hear of it."""
        exchanged, self._unannounced = self._unannounced, None
        if exchanged:
            for listener in self.listeners:
                listener(exchanged)

    def _plan_next_exchange(self, request: _InFlight, reply: Reply) -> None:
        """Work out from this reply when the next exchange is due."""
        now, reported = self._clock.monotonic(), len(request.outcomes.ended)
        jobs = len(reply.claims.keys) if reply.claims else 0
        self._store_has_more = self._demands.note_reply(request.demand, reply)
        self._lacked_a_slot = jobs >= request.demand.slots and bool(request.demand.gates or reply.cut)
        self._prefetch.note_exchange(now - request.sent, jobs, reported, cut=reply.cut)
        # Any gate may be holding back a job until these have freed a slot or a quota, so their report must not wait.
        may_hold_back_more = bool(jobs and request.demand.gates)
        self._report_delay.look_for_waiters(now, reply, reported=reported > 0)
        if jobs and not may_hold_back_more:
            self._arrivals.note(now)
        self._report_delay.begin(now)
        # A worker that was woken for nothing has lost the job to another worker.
        lost_race = request.was_woken and request.was_empty and not (jobs or reported)
        waits = self.claiming and not (self._store_has_more or may_hold_back_more)
        self._rest_until = now + self._prefetch.batching_delay(jobs, lost_race=lost_race) if waits else 0
        # A tick that has passed is left out: maintenance is firing it, and asks for an exchange when it has.
        times = [reply.next_due, reply.next_tick if (reply.next_tick or 0) > reply.now else None]
        until_due = min(((time - reply.now) / MICRO for time in times if time is not None), default=math.inf)
        self._due_at = now if reply.more else now + min(until_due, self._settings.heartbeat)

    def _recover(self, error: StoreError) -> float | None:
        """Deal with a failed call, and return what `step` should.

        The worker waits for a store that is away or full. Any other error in the very first call is raised, since it
        means that the worker is set up wrongly. So is a newer format, at any time.
        """
        self.session.in_sync = False
        with suppress(StoreError):
            if isinstance(error, StoreFull) and ops.run(delete_oldest(self._engine)):
                return 0
        is_temporary = isinstance(error, StoreUnavailable | StoreFull) and not self._host.burst
        if isinstance(error, NewerFormat) or (self.session.last_reply is None and not is_temporary):
            raise error
        self.session.note_outage(error)
        now = self._clock.monotonic()
        has_work = self.claimed.runs or self.session.has_unconfirmed_outcomes
        if self._leave_by is not None and (now > self._leave_by or not has_work):
            return None
        self._rest_until = now + _RETRY_AFTER
        return _RETRY_AFTER
