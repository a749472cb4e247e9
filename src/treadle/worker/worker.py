"""A worker's life: start, watch, wind down."""

import asyncio
import contextvars
import gc
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Self

from msgspec import structs

from treadle.client.client import Client
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.fleet import ProcessInfo
from treadle.model.limits import Duration
from treadle.tasks.registry import Registry
from treadle.worker import hooks, isolation
from treadle.worker.blocking import LoopWatch
from treadle.worker.dispatcher import Dispatcher
from treadle.worker.executor import Executor
from treadle.worker.outcomes import Outcomes
from treadle.worker.reporting.identity import ANONYMOUS, Identity
from treadle.worker.reporting.reporter import Reporter
from treadle.worker.run import Interrupted, Run
from treadle.worker.runners import Loop, Tasks, Threads
from treadle.worker.settings import Settings, new_session
from treadle.worker.watchdog import Watchdog, abandon

log = logging.getLogger("treadle")

_TIME_TO_STOP = 0.25  # for interrupted jobs, once the grace period is over
_TIME_TO_REPORT = 2.0
_OBJECTS_A_JOB = 20


@contextmanager
def _room_for_running_jobs(count: int) -> Iterator[None]:
    """Their objects are no garbage, but would keep setting off the collector: a fifth of an async job's cost."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _OBJECTS_A_JOB * count), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class Worker:
    """Runs jobs until it is stopped. It can be used once."""

    def __init__(
        self, client: Client, registry: Registry, settings: Settings, identity: Identity = ANONYMOUS
    ) -> None:
        self.settings = settings
        self.id = new_session()
        # Set by a supervisor: the process then ends when this worker does, which stops stuck threads.
        self.on_retire: Callable[[str], None] | None = None
        self.on_deadline: Callable[[float], None] | None = None
        self._engine = client.engine
        self._wait_guards = client.wait_guards
        self._registry = registry
        self._outcomes = Outcomes(self.id)
        self._watchdog = Watchdog()
        self._dispatcher = Dispatcher(
            self._engine, registry, settings, self._outcomes, self._watchdog.alarm.ring
        )
        self._reporter = Reporter(self, identity, self._engine, self._outcomes, self._dispatcher)
        self._stop_by: float | None = None
        self._error: BaseException | None = None
        self._used = False
        self._background: threading.Thread | None = None

    def run(self, burst: bool = False) -> None:
        """Work until SIGTERM, SIGINT or `stop`; a second signal skips the grace period.

        With `burst`, return once nothing is due or running.
        """
        self._dispatcher.burst = self._dispatcher.host.burst = burst
        with self._stopped_by_signals(), _room_for_running_jobs(self.settings.concurrency):
            self._serve(Loop())
        self._raise_error()

    def stop(self, grace: Duration | None = None) -> None:
        """Claim no more, give running jobs `grace` to finish, and hand back the rest. It does not wait."""
        self._wind_down_by(
            time.monotonic() + (self.settings.grace if grace is None else limits.seconds("grace", grace))
        )

    def retire(self, reason: str) -> None:
        """Claim no more, and stop once the running jobs have finished, however long they take."""
        if self._stop_by is None:
            if self.on_retire:
                self.on_retire(reason)
            self._wind_down_by(math.inf)

    def scale(self, concurrency: int) -> None:
        """Change how many jobs run at once. Those that are running go on."""
        limits.whole("concurrency", concurrency, 1, limits.MAX_CONCURRENCY)
        self.settings = structs.replace(self.settings, concurrency=concurrency)
        self._dispatcher.resize(concurrency)

    def obey(self, order: str, value: int) -> None:
        """Carry out a command from `app.fleet`."""
        if order == "stop":
            self.stop()
        elif order == "concurrency":
            self.scale(value)

    def describe(self) -> list[ProcessInfo]:
        return [self._reporter.describe()]

    @property
    def stopping(self) -> bool:
        return self._stop_by is not None

    @property
    def ready(self) -> bool:
        """Whether it has reached the store."""
        return self._dispatcher.last_reply is not None

    @property
    def claimed(self) -> int:
        return self._dispatcher.claimed

    def earliest_deadline(self) -> float:
        return min((run.deadline for run in self._runs() if not run.returned), default=math.inf)

    def problems(self) -> list[str]:
        """What is wrong, if anything."""
        found = [
            f"job {run.id} ({run.task}) was asked to stop and has not"
            for run in self._watchdog.stuck
            if not run.returned
        ]
        last_reply = self._dispatcher.last_reply
        if trouble := self._dispatcher.trouble:
            found.append(str(trouble))
        elif last_reply is None or time.monotonic() > last_reply + 2 * self.settings.heartbeat + 0.5:
            found.append("the store has not answered")
        return found

    def __enter__(self) -> Self:
        self._start(Loop())
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._join()

    async def __aenter__(self) -> Self:
        try:
            await asyncio.to_thread(self._start, Loop(asyncio.get_running_loop()))
        except asyncio.CancelledError:
            self.stop(0)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        try:
            await asyncio.to_thread(self._join)
        finally:
            self.stop(0)

    def _start(self, loop: Loop) -> None:
        """Returns once the store has been tried, so that a wrong set-up is raised here."""
        context = contextvars.copy_context()
        self._background = threading.Thread(
            target=context.run, args=(self._serve, loop), name="treadle-worker", daemon=True
        )
        self._background.start()
        while (
            self._background.is_alive()
            and self._dispatcher.last_reply is None
            and not self._dispatcher.trouble
        ):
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
        if self._error:
            raise self._error

    def _wind_down_by(self, deadline: float) -> None:
        self._stop_by = deadline if self._stop_by is None else min(self._stop_by, deadline)
        self._dispatcher.stop_claiming()
        self._watchdog.alarm.ring()

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        graces = iter([self.settings.grace])
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread() and not self.on_retire:
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(
                        signal.signal, number, signal.signal(number, lambda *_: self.stop(next(graces, 0)))
                    )
            yield

    def _serve(self, loop: Loop) -> None:
        try:
            if self._used or isolation.IN_CHILD:
                raise InvalidOption(
                    "This worker has already run. Make another with app.worker()."
                    if self._used
                    else "Importing this module starts a worker. Put that under `if __name__ == '__main__':`."
                )
            self._used = True
            self._registry.import_includes()
            with ExitStack() as stack:
                stack.enter_context(self._reporter.reporting())
                stack.callback(loop.close)
                hooks.enter_all(stack, self._registry.lifespans, loop)
                self._work(stack, loop)
        except BaseException as error:
            self._error = error

    def _work(self, stack: ExitStack, loop: Loop) -> None:
        executor = Executor(self._engine, self._registry, self._outcomes, loop, self._expect)
        children = isolation.Children(self._registry, self._outcomes, executor)
        executor.isolated = children.execute
        stack.callback(children.close)
        slots, context = self._dispatcher.slots, contextvars.copy_context()
        threads = Threads(slots, executor.in_thread, context)
        stack.callback(threads.close)
        slots.wake_runner = {
            False: threads.wake,
            True: Tasks(slots, partial(executor.on_loop, slots.end), context, loop).wake,
        }
        loop_watch = LoopWatch(loop, self._dispatcher.holdings)
        self._wait_guards.append(loop_watch.refuse_deadlock)
        stack.callback(self._wait_guards.remove, loop_watch.refuse_deadlock)
        dispatching = threading.Thread(
            target=context.copy().run, args=(self._dispatch,), name="treadle-dispatcher", daemon=True
        )
        dispatching.start()
        try:
            self._watch(executor, loop_watch)
        finally:
            self._hand_back_the_rest(executor)
            self._dispatcher.leave(time.monotonic() + _TIME_TO_REPORT)
            dispatching.join(_TIME_TO_REPORT)

    def _dispatch(self) -> None:
        try:
            self._dispatcher.run()
        except BaseException as error:
            self._error = error
            self.stop(0)

    def _expect(self, deadline: float) -> None:
        self._watchdog.expect(deadline)
        if self.on_deadline:
            self.on_deadline(deadline)

    def _runs(self) -> list[Run]:
        holdings = self._dispatcher.holdings
        return [*holdings.runs.values(), *holdings.batches.running]

    def _watch(self, executor: Executor, loop_watch: LoopWatch) -> None:
        dispatcher, watchdog = self._dispatcher, self._watchdog
        while True:
            loop_watch.look(self._runs())
            for run in watchdog.look(self._runs(), dispatcher.slots):
                if self.on_retire:
                    self.retire(f"job {run.id} will not stop")
                else:
                    abandon(run, dispatcher.slots, executor.fail)
            if dispatcher.drained:
                self.stop()
            elif dispatcher.spent and not dispatcher.slots.ready:
                self.retire(f"it has taken {dispatcher.claimed:,} jobs")
            if self._stop_by is None:
                watchdog.wait()
                continue
            for run in self._runs():
                if run.definition.standing:
                    run.stop(Interrupted("The worker is shutting down."))
            unreported = dispatcher.unreported
            if time.monotonic() >= self._stop_by or not (unreported or self._unfinished()):
                return
            watchdog.wait(min(self._stop_by, time.monotonic() + 0.05))

    def _unfinished(self) -> set[Run]:
        """What is worth waiting for: everything but jobs that will not stop."""
        stuck = [run for run in self._watchdog.stuck if not run.abandoned and not run.returned]
        return set(self._runs()).difference(stuck, *(run.members or () for run in stuck))

    def _hand_back_the_rest(self, executor: Executor) -> None:
        self._dispatcher.stop_claiming()
        running = [run for run in self._runs() if run.has_slot or run.definition.standing]
        for run in running:
            run.stop(Interrupted("The worker is shutting down."))
        patience = time.monotonic() + _TIME_TO_STOP
        while time.monotonic() < patience and any(not run.returned for run in running):
            time.sleep(0.005)
        for run in self._runs():
            abandon(run, self._dispatcher.slots, executor.fail)
