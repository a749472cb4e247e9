"""A worker's life: it starts its threads, has them checked until it is told to stop, and shuts down.

A job passes from the `Dispatcher`, which claims it, to `Slots`, where it waits for a thread (`Threads`) or an asyncio
task (`Tasks`). The `Executor` calls its function, the `Settler` decides its outcome, and the dispatcher reports that.
"""

import asyncio
import gc
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Protocol, Self

from msgspec import structs

from treadle.client import stacks
from treadle.client.client import Client
from treadle.engines.ops import Alarm
from treadle.model import limits
from treadle.model.errors import InvalidOption, WorkerFailed
from treadle.model.fleet import ProcessInfo
from treadle.model.limits import Duration
from treadle.tasks.registry import Registry
from treadle.tasks.supply import Supplier
from treadle.worker.clock import Clock
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.dispatcher import Dispatcher, Exchanged
from treadle.worker.execution import hooks
from treadle.worker.execution.blocking import HelperThreadWatch, LoopWatch
from treadle.worker.execution.executor import Executor
from treadle.worker.execution.host import Host
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.output import OutputWriter
from treadle.worker.execution.paused_lanes import PausedLanes
from treadle.worker.execution.runners import HookThreads, Tasks, Threads
from treadle.worker.execution.running import SHUTTING_DOWN, RunningJobs
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.slots import Slots
from treadle.worker.execution.watchdog import Watchdog
from treadle.worker.fitness import Fitness
from treadle.worker.forks import handle_signal
from treadle.worker.isolation import pool
from treadle.worker.maintenance.maintenance import Maintenance
from treadle.worker.maintenance.relayer import Relayer
from treadle.worker.settings import Settings, new_session
from treadle.worker.telemetry.identity import ANONYMOUS, Identity
from treadle.worker.telemetry.prints import PrintCapture
from treadle.worker.telemetry.reporter import Reporter
from treadle.worker.threads import start_thread

log = logging.getLogger("treadle")

_TIME_TO_REPORT = 2.0
_TIME_TO_HEAR_OF_STOP = 2.0
_OBJECTS_PER_JOB = 20


class Supervision(Protocol):
    """What a worker tells its supervisor. A supervised process ends with its worker, which ends stuck code too."""

    def retiring(self, reason: str) -> None: ...

    def expect(self, deadline: float) -> None:
        """A job has begun that must end by this monotonic time."""

    def abandoning(self) -> None:
        """Jobs that are still running are about to be given to other workers."""

    def leaving(self) -> None:
        """Every outcome has been reported, or never will be."""


@contextmanager
def _raised_gc_threshold(count: int) -> Iterator[None]:
    """Make the garbage collector run less often while up to `count` jobs run at once.

    Their live objects would keep setting it off, which would be a fifth of an async job's cost.
    """
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _OBJECTS_PER_JOB * count), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Worker:
    """Runs jobs until it is stopped. `app.worker()` returns one, which can be used only once.

    Call `run` to work on this thread, or use the worker in `with` or `async with` to work in the background.
    """

    def __init__(
        self,
        client: Client,
        registry: Registry,
        settings: Settings,
        identity: Identity = ANONYMOUS,
        prints: PrintCapture | None = None,
    ) -> None:
        self.settings = settings
        self.id = new_session()
        self.supervision: Supervision | None = None
        self._wait_guards = client.wait_guards
        self._relay = client.relay
        self._registry = registry
        self._loop = Loop()
        self._alarm = Alarm()
        dispatcher_alarm = Alarm()
        self._slots = Slots(settings.concurrency, dispatcher_alarm.ring)
        self._context = context = WorkerContext(
            client.engine,
            registry,
            settings,
            self.id,
            Clock(),
            self._slots,
            self._loop,
            PausedLanes(client.engine.lanes),
            prints=prints,
        )
        self._output = OutputWriter(client.engine, self.id, self.fail)
        self._host = Host(context, client, dispatcher_alarm.ring, self._output)
        self._settler = Settler(context)
        self._dispatcher = Dispatcher(context, dispatcher_alarm, self._settler, self._host)
        self._session = self._dispatcher.session
        self._dispatcher.listeners.append(self._after_exchange)
        self._watchdog = Watchdog(self._slots, self._alarm, self._loop)
        self._hook_threads = HookThreads(self.fail)
        self._running = RunningJobs(self._slots, self._settler, self._hook_threads)
        self._fitness = Fitness(context, self._session, self._watchdog, self._running, self.retire)
        self._reporter = Reporter(context, self, identity, self._dispatcher)
        self._stop_by: float | None = None
        self._error: BaseException | None = None
        self._used = False
        self._background: threading.Thread | None = None
        self._borrowed_loop = ExitStack()

    def run(self, burst: bool = False) -> None:
        """Work until SIGTERM, SIGINT or `stop`; a second signal skips the grace period.

        With `burst`, return once nothing is due or running.
        """
        self._host.burst = burst
        with self._stopped_by_signals(), _raised_gc_threshold(self.settings.concurrency):
            self._serve()
        self._raise_error()

    def stop(self, grace: Duration | None = None) -> None:
        """Stop claiming jobs, give running jobs `grace` to finish, and hand back the rest. This call does not wait."""
        self._shut_down_by(
            time.monotonic() + (self.settings.grace if grace is None else limits.seconds("grace", grace))
        )

    def note_group_signal(self) -> None:
        """Say that a signal such as Ctrl-C has reached the jobs' subprocesses too, so that it costs no job a retry.

        It is internal.
        """
        # Otherwise it could claim such a job again before the supervisor's request to stop arrives.
        self._dispatcher.pause_claiming(_TIME_TO_HEAR_OF_STOP)
        self._settler.signalled_at = time.monotonic()

    def retire(self, reason: str) -> None:
        """Claim no more, and stop once the running jobs have finished, however long they take. It is internal."""
        if self._stop_by is None:
            if self.supervision:
                self.supervision.retiring(reason)
            self._shut_down_by(math.inf)

    def scale(self, concurrency: int) -> None:
        """Change how many jobs run at once. Those that are running go on."""
        limits.whole("concurrency", concurrency, 1, limits.MAX_CONCURRENCY)
        self.settings = structs.replace(self.settings, concurrency=concurrency)
        self._slots.resize(concurrency)

    def handle_command(self, command: str, value: int) -> None:
        """Carry out a command from `app.fleet`. It is internal."""
        if command == "stop":
            self.stop()
        elif command == "concurrency":
            self.scale(value)
        elif command == stacks.COMMAND:
            self._reporter.stacks.answer_soon()

    def describe(self) -> list[ProcessInfo]:
        """Return this process's entry in the list of workers, with its running jobs. It is internal."""
        return [self._reporter.describe()]

    @property
    def stopping(self) -> bool:
        """Whether the worker has been asked to stop."""
        return self._stop_by is not None

    @property
    def ready(self) -> bool:
        """Whether the worker has reached the store."""
        return self._session.last_reply is not None

    @property
    def claimed(self) -> int:
        """How many jobs the worker has claimed so far. It is internal."""
        return self._dispatcher.claimed.total

    @property
    def awaits_results(self) -> bool:
        """Whether any of its jobs is waiting for another job's result. It is internal."""
        return self._slots.any_lent

    def earliest_deadline(self) -> float:
        """Return the monotonic time at which the first of the running jobs would time out. It is internal."""
        return min((run.deadline for run in self._running.snapshot()), default=math.inf)

    def problems(self) -> list[str]:
        """Return a line of text for each thing that is wrong with the worker. The list is empty if it is healthy."""
        return self._fitness.problems(self._error)

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._join()

    async def __aenter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._loop.borrowing())
            try:
                await asyncio.to_thread(self._start)
            except asyncio.CancelledError:
                self.stop(0)
                raise
            self._borrowed_loop = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        with self._borrowed_loop:
            try:
                await asyncio.to_thread(self._join)
            finally:
                self.stop(0)

    def _start(self) -> None:
        """Start the worker on a thread, and wait for its first call to the store, so that a wrong set-up raises."""
        self._background = start_thread("treadle-worker", self._serve, self.fail)
        while self._background.is_alive() and self._session.last_reply is None and not self._session.error:
            self._background.join(0.001)
        self._reporter.wait_until_listed()
        self._raise_error()

    def _join(self) -> None:
        try:
            if self._background:
                self._background.join()
        finally:
            self.stop(0)
        self._raise_error()

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def fail(self, error: BaseException) -> None:
        """Stop at once, because a thread or loop that the worker needs has died. `run` or `with` raises the error.

        It is internal.
        """
        if self._error is None:
            self._error = error
            # Until it is ready, whoever starts the worker is still waiting, and gets the error at once.
            if self.ready:
                log.error("The worker has failed, and hands its jobs back", exc_info=error)
        self.stop(0)

    def _shut_down_by(self, deadline: float) -> None:
        self._stop_by = deadline if self._stop_by is None else min(self._stop_by, deadline)
        self._dispatcher.stop_claiming()
        self._alarm.ring()

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        graces = iter([self.settings.grace])
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread() and not self.supervision:
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(handle_signal(number, lambda: self.stop(next(graces, 0))))
            yield

    def _serve(self) -> None:
        """Do the worker's whole run inside its lifespans, and keep any error for `_raise_error`."""
        try:
            if self._used or pool.IN_CHILD:
                raise InvalidOption(
                    "This worker has already run. Make another with app.worker()."
                    if self._used
                    else "Importing this module starts a worker. Put that under `if __name__ == '__main__':`."
                )
            self._used = True
            # The threads that a job starts are daemons if the job's own thread is. A plain program waits for them
            # at its exit, but only a supervised process can afford to, since stuck code must not hold up the exit.
            self._loop.daemon = not self.supervision
            self._registry.import_includes()
            with ExitStack() as stack:
                stack.enter_context(self._reporter.reporting())
                stack.callback(self._loop.close)
                on_early_end = partial(self.retire, "a lifespan has ended early")
                hooks.enter_lifespans(stack, self._registry.lifespans, self._loop, on_early_end)
                log.disabled = False  # `dictConfig` disables every logger that it does not name.
                self._work(stack, hooks.enter_supplier(stack, self._registry, self._loop, on_early_end))
        except BaseException as error:
            self._error = error

    def _work(self, stack: ExitStack, supplier: Supplier) -> None:
        """Start the runners and the worker's threads, and check on them until it is time to leave."""
        context, slots, settler, dispatcher = self._context, self._slots, self._settler, self._dispatcher
        executor = Executor(
            self._registry,
            self.id,
            context.clock,
            self._loop,
            supplier,
            self._expect_deadline,
            context.is_held,
        )
        children = pool.Children(context, executor, settler)
        stack.callback(children.close)
        threads = Threads(context, executor, children, settler, self.fail)
        stack.callback(threads.close)
        stack.callback(self._output.close)
        tasks = Tasks(context, executor, settler, self._hook_threads, self.fail)
        slots.wake_runner = {False: threads.wake, True: tasks.wake}
        loop_watch = LoopWatch(self._loop, dispatcher.claimed.runs)
        guards = [loop_watch.refuse_deadlock]
        if self.supervision:  # Otherwise a thread that has no job may be the host program's own.
            guards.append(HelperThreadWatch(slots).warn_of_deadlock)
        for guard in guards:
            self._wait_guards.append(guard)
            stack.callback(self._wait_guards.remove, guard)
        start_thread("treadle-heartbeat", self._session.lease.run, self.fail)
        stack.callback(self._session.lease.close)
        if self._relay:
            relayer = Relayer(self._relay)
            relaying = start_thread("treadle-relay", relayer.run, self.fail)
            stack.callback(lambda: relaying.join(0 if relayer.is_failing else _TIME_TO_REPORT))
            stack.callback(relayer.close)
        maintenance = Maintenance(context, dispatcher, self._relay, self.stop if self._host.burst else None)
        dispatcher.listeners.append(maintenance.after_exchange)
        maintaining = start_thread("treadle-maintenance", maintenance.run, self.fail)
        stack.callback(lambda: maintaining.join(0 if self._session.error else _TIME_TO_REPORT))
        stack.callback(maintenance.close)
        dispatching = start_thread("treadle-dispatcher", dispatcher.run, self.fail)
        try:
            while self._check(loop_watch, tasks):
                soon = math.inf if self._stop_by is None else min(self._stop_by, time.monotonic() + 0.05)
                self._watchdog.wait(soon)
        finally:
            self._hand_back_the_rest()
            dispatcher.leave(time.monotonic() + _TIME_TO_REPORT)
            dispatching.join(_TIME_TO_REPORT)
            if self.supervision:
                self.supervision.leaving()

    def _after_exchange(self, exchanged: Exchanged) -> None:
        """Have the worker make its checks again if a job was told to stop, or if it may now be able to leave."""
        if exchanged.reply.revoked or self.stopping or self.settings.max_jobs:
            self._alarm.ring()

    def _expect_deadline(self, deadline: float) -> None:
        self._watchdog.expect(deadline)
        if self.supervision:
            self.supervision.expect(deadline)

    def _check(self, loop_watch: LoopWatch, tasks: Tasks) -> bool:
        """Make one round of checks. False once it is time to leave."""
        dispatcher = self._dispatcher
        loop_watch.check()
        tasks.collect_cancelled(self._running.snapshot())
        self._hook_threads.run_pending()
        self._fitness.check(supervised=bool(self.supervision))
        if self._loop.dead:
            self.fail(WorkerFailed("The event loop that ran the worker's async jobs has closed."))
        if dispatcher.has_begun_max_jobs:
            self.retire(f"it has taken {self.settings.max_jobs:,} jobs")
        if self._stop_by is None:
            return True
        self._running.interrupt(SHUTTING_DOWN, only=lambda run: run.definition.singleton)
        return time.monotonic() < self._stop_by and self._has_work_to_finish()

    def _has_work_to_finish(self) -> bool:
        """Whether a shutdown has a job or a report to wait for. Under a supervisor, a stuck job does not count."""
        stuck = self._fitness.stuck_runs() if self.supervision else set()
        held = set(self._dispatcher.claimed.runs.values()) - stuck
        return bool(held) or self._session.has_unconfirmed_outcomes

    def _hand_back_the_rest(self) -> None:
        """Stop the jobs that are still running, and settle those that do not stop in time."""
        self._dispatcher.stop_claiming()
        now = time.monotonic()
        # A worker that retires has no deadline.
        grace_ends = min(self._stop_by or now, now + self.settings.grace)
        if (unstopped := self._running.stop_all()) and self.supervision:
            self.supervision.abandoning()
        self._running.abandon(unstopped, grace_ends)
