"""Takes runs from the slots and sees each through to its settlement, on a thread or in an asyncio task."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue

from treadle.tasks.context import current
from treadle.worker.context import WorkerContext
from treadle.worker.execution.executor import Executor
from treadle.worker.execution.inline import on_lent_thread
from treadle.worker.execution.job_task import JobTask
from treadle.worker.execution.run import Returned, Run
from treadle.worker.execution.settler import Settler
from treadle.worker.isolation.pool import Children
from treadle.worker.threads import OnDeath, start_thread

_STARTED_AT_ONCE = 1000  # so that the loop also gets to its other work


class Threads:
    """Runs plain and isolated jobs.

    It wakes one thread at a time, and that one wakes the next, so that short jobs use only a few threads.
    """

    def __init__(
        self,
        context: WorkerContext,
        executor: Executor,
        children: Children,
        settler: Settler,
        on_death: OnDeath,
    ) -> None:
        self._slots = context.slots
        self._executor = executor
        self._children = children
        self._settler = settler
        self._start_thread = partial(
            start_thread, "treadle-job", self._work, on_death, daemon=context.loop.daemon
        )
        self._context = copy_context()
        self._wake_ups: SimpleQueue[bool] = SimpleQueue()  # False tells the threads to end
        self._idle: list[None] = []  # an item for each idle thread
        self._waking = False

    def wake(self) -> None:
        """Have a thread take the next job. Raises RuntimeError if that needs a new one, and the system refuses."""
        if self._waking:
            return
        if self._idle:
            self._idle.pop()
        else:
            self._start_thread()
        self._waking = True
        self._wake_ups.put(True)

    def _work(self) -> None:
        slots, context, attempt = self._slots, self._context, on_lent_thread(self._attempt)
        while self._wake_ups.get():
            self._waking = False
            while taken := slots.take(False, 1):
                run: Run | None = taken.pop()
                while run:
                    context.copy().run(attempt, run)
                    run = slots.release_and_take_next(run)
            if len(self._idle) >= slots.count:  # It was needed only while other jobs lent their slots.
                return
            self._idle.append(None)
        self._wake_ups.put(False)  # Each thread that ends tells the next.

    def _attempt(self, run: Run) -> None:
        current.set(run)
        if not (run.isolated and self._children.attempt(run)):
            self._settler.settle(run, self._executor.call(run))

    def close(self) -> None:
        self._wake_ups.put(False)


class HookThreads:
    """Runs work that may block, such as a failure hook, for a caller that must not wait for it."""

    def __init__(self, on_death: OnDeath) -> None:
        self._on_death = on_death
        self._pending: deque[Callable[[], object]] = deque()

    def run(self, work: Callable[[], object]) -> None:
        try:
            start_thread("treadle-hook", on_lent_thread(work), self._on_death)
        except RuntimeError:
            self._pending.append(partial(copy_context().run, work))

    def run_pending(self) -> None:
        """Do here any work for which the system refused a new thread."""
        while self._pending:
            self._pending.popleft()()


class Tasks:
    """Runs async jobs, each in an asyncio task of its own, so that it has its own context and is cancelled alone."""

    def __init__(
        self,
        context: WorkerContext,
        executor: Executor,
        settler: Settler,
        hook_threads: HookThreads,
        on_death: OnDeath,
    ) -> None:
        self._slots = context.slots
        self._executor = executor
        self._settler = settler
        self._loop = context.loop
        self._hook_threads = hook_threads
        self._on_death = on_death
        self._context: Context = copy_context()
        self._waking = False

    def wake(self) -> None:
        """Have the loop take the next jobs. Raises RuntimeError if it has closed, or its thread cannot start."""
        if not self._waking:
            loop, self._waking = self._loop.get(), True
            loop.call_soon_threadsafe(self._start_ready, context=self._context.copy())

    def _start_ready(self) -> None:
        self._waking = False
        attempt, loop = self._attempt, asyncio.get_running_loop()
        for run in self._slots.take(True, _STARTED_AT_ONCE):  # It asks for another round if any are left.
            run.event_loop = loop
            if sys.version_info >= (3, 12):  # A job that never waits then needs no turn of the loop.
                task = JobTask(attempt(run), loop=loop, name="treadle-job", eager_start=True)
            else:
                task = JobTask(attempt(run), loop=loop, name="treadle-job")
            if not task.done():
                run.asyncio_task = task

    async def _attempt(self, run: Run) -> None:
        current.set(run)
        outcome = await self._executor.acall(run)
        # Reference cycles are broken here and below, since collecting one costs more than a whole job.
        task, run.asyncio_task = run.asyncio_task, None
        try:
            if isinstance(outcome, BaseException) and isinstance(task, JobTask):
                task.mark_if_interrupted(run, outcome)
            if self._settler.may_block(run, outcome):
                self._hook_threads.run(partial(self._finish, run, outcome))
            else:
                self._settler.settle(run, outcome)
                self._slots.release(run)
        except BaseException as error:
            self._on_death(error)
        del outcome, task

    def _finish(self, run: Run, outcome: Returned) -> None:
        self._settler.settle(run, outcome)
        self._slots.release(run)

    def collect_cancelled(self, runs: list[Run]) -> None:
        """Hand back the jobs whose asyncio tasks were cancelled before their first step, and so never ran at all."""
        for run in runs:
            if (task := run.asyncio_task) and task.cancelled() and not run.started:
                self._settler.hand_back(run)
                self._slots.release(run)
