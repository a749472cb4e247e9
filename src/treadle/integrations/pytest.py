"""What the `treadle_jobs` fixture gives a test: an empty store, assertions, the real worker and a clock."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec import structs

from treadle.app import App
from treadle.client.job import Job
from treadle.client.reads import read_jobs
from treadle.engines import ops
from treadle.engines.records import MICRO
from treadle.model import limits
from treadle.model.errors import InvalidArguments, JobNotFound, ResultTimeout
from treadle.model.jobs import Awaited, JobInfo, Outcome, State
from treadle.model.limits import Duration
from treadle.policy.retries import RetryPolicy, Verdict
from treadle.policy.throttling import Limit
from treadle.tasks.registry import Hook
from treadle.tasks.task import Enqueuer
from treadle.tasks.transactions import contexts_for_tests
from treadle.worker.execution.inline import LentThread, lent_thread

_ALL = 1_000_000
_SHOWN = 20


@contextmanager
def sandbox(app: App) -> Iterator["Jobs"]:
    """Bind the app to an empty store in memory during the block, and back to its own store afterwards."""
    if not isinstance(app, App):
        raise limits.refuse("The app under test", "a treadle.App", app)
    location, namespace = app.location, app.namespace
    app.bind("memory://")
    try:
        with _in_the_tests_transactions(), ExitStack() as stack:
            yield Jobs(app, stack)
    finally:
        app.bind(location, namespace=namespace)


@contextmanager
def _in_the_tests_transactions() -> Iterator[None]:
    """Have nothing wait for the transactions that are open now, since a test never commits its own."""
    with ExitStack() as stack:
        for context in contexts_for_tests:
            stack.enter_context(context())
        yield


class Jobs:
    """The `treadle_jobs` fixture, which lets a test inspect an app's jobs, run them and move the clock.

    No job runs until the test calls `drain` or `run_for`.
    """

    def __init__(self, app: App, until_test_ends: ExitStack) -> None:
        self.app = app
        self._until_test_ends = until_test_ends
        self._ahead = 0.0
        self._drained_at = 0.0

    def override(self, provider: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        """Use another provider wherever a task depends on this one, until the test ends."""
        self._until_test_ends.enter_context(self.app.override(provider, replacement))

    def enqueued(self, task: Enqueuer[..., Any], /, *args: Any, **kwargs: Any) -> list[JobInfo]:
        """Return the task's jobs that have these arguments, in any state and oldest first.

        Arguments that are not given here may have any value.
        """
        if not isinstance(task, Enqueuer):
            raise limits.refuse("task", "a task, or app.task_named(name)", task)
        try:
            wanted = _by_name(task, args, kwargs, defaults=False).items()
        except TypeError as error:
            raise InvalidArguments(f"Wrong arguments for {task.name}: {error}.") from None
        jobs = self.app.jobs(task=task.name, order="asc", limit=_ALL)
        return [
            job
            for job in jobs
            if wanted <= _by_name(task, *self._arguments_of(job, task), defaults=True).items()
        ]

    def _arguments_of(self, job: JobInfo, task: Enqueuer[..., Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return a job's real arguments, of which its `JobInfo` hides the redacted ones."""
        if not task.signature.redacted:
            return job.args, job.kwargs
        ((record, _),) = ops.run(self.app.client.read([self.app.job(job.id).key]))
        args, kwargs, _ = task.signature.read(record.body)
        return tuple(args), kwargs or {}

    def assert_enqueued(self, task: Enqueuer[..., Any], /, *args: Any, **kwargs: Any) -> JobInfo:
        """Assert that the task has a job with these arguments, and return the newest such job."""
        __tracebackhide__ = True
        if found := self.enqueued(task, *args, **kwargs):
            return found[-1]
        there = self.enqueued(task) or self.app.jobs(order="asc", limit=_ALL).items
        raise AssertionError(f"{_call(task.name, args, kwargs)} was not enqueued. {_listing(there)}")

    def assert_not_enqueued(self, task: Enqueuer[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Assert that the task has no job with these arguments."""
        __tracebackhide__ = True
        if found := self.enqueued(task, *args, **kwargs):
            raise AssertionError(f"{_call(task.name, args, kwargs)} was enqueued. {_listing(found)}")

    def assert_waiting(self, job: Job[Any] | JobInfo, signal: str) -> JobInfo:
        """Assert that the job is asleep until this signal comes, and return the job as it is now."""
        __tracebackhide__ = True
        info = self._handle(job).info()
        if Awaited("signal", signal) not in info.waiting_for:
            raise AssertionError(
                f"{_call_of(info)} does not wait for the signal {signal!r}. {_standing(info)}"
            )
        return info

    def signal(self, job: Job[Any] | JobInfo, name: str, value: object = None) -> None:
        """Send the job a signal, which it receives in the next drain. The test fails if the job has finished."""
        __tracebackhide__ = True
        if not (handle := self._handle(job)).signal(name, value):
            info = handle.info()
            raise AssertionError(f"{_call_of(info)} cannot get the signal {name!r}. {_standing(info)}")

    def output(self, job: Job[Any] | JobInfo) -> list[Any]:
        """Return the chunks that the job has emitted so far, without waiting for more."""
        chunks = []
        with suppress(ResultTimeout):
            for chunk in self._handle(job).output(timeout=0):
                chunks.append(chunk)
        return chunks

    def drain(self, *, check: bool = True, concurrency: int = 1, inline: bool = False) -> None:
        """Run every job that is due, and those that they enqueue.

        With `check`, then raise the error of the first attempt that failed, even if it has retries left. A job's
        final failure is left out if it goes to the job's caller or to a gather with `return_exceptions=True`.

        With `inline`, plain jobs run on the calling thread, and so inside its open database transaction.
        """
        __tracebackhide__ = True
        failures: list[tuple[BaseException, JobInfo | None]] = []
        self._drained_at = self._now()
        interrupts: list[KeyboardInterrupt] = []

        def note(error: BaseException, job: JobInfo | None) -> None:
            failures.append((error, job))
            if inline and isinstance(error, KeyboardInterrupt):  # Ctrl-C has reached a job on this thread.
                interrupts.append(error)
                worker.stop(0)

        worker = self._watched(note).worker(concurrency=concurrency)
        with ThreadPoolExecutor(1) as thread:  # On the main thread, the worker would take Ctrl-C from pytest.
            try:
                with self._lending() if inline else nullcontext() as lent:
                    running = thread.submit(copy_context().run, worker.run, burst=True)
                    if lent:
                        lent.serve_until(running)
                running.result()
            finally:
                worker.stop(0)
        if interrupts:
            raise interrupts[0]
        if check and (errors := [error for error, job in failures if not (job and self._is_passed_on(job))]):
            if len(errors) > 1:
                errors[0].add_note(f"It is the first of {len(errors)} attempts that failed.")
            raise errors[0]

    def advance(self, duration: Duration) -> None:
        """Move the store's clock forward in one jump, without running any job."""
        seconds = limits.seconds("duration", duration)
        for schedule in self.app.schedules.list():
            if schedule.declared and not schedule.paused:
                self.app.schedules.resume(schedule.name)  # stores it, as a worker would have by now
        ops.run(self.app.client.engine.advance_clock(round(seconds * MICRO)))
        self._ahead += seconds

    def run_for(
        self, duration: Duration, *, check: bool = True, concurrency: int = 1, inline: bool = False
    ) -> None:
        """Let `duration` pass, stopping to drain whenever a delay, retry, wait's timeout or schedule falls due."""
        __tracebackhide__ = True
        drain = partial(self.drain, check=check, concurrency=concurrency, inline=inline)
        drain()
        end = self._now() + limits.seconds("duration", duration)
        while (due := self._next_due()) <= end:
            self.advance(max(0.0, due - self._now()) + 0.001)
            drain()
        self.advance(max(0.0, end - self._now()))
        drain()

    @contextmanager
    def _lending(self) -> Iterator[LentThread]:
        """Lend this thread to the worker that starts in the block."""
        thread, guards = LentThread(), self.app.client.wait_guards
        with _in_the_tests_transactions(), ExitStack() as stack:
            stack.callback(lent_thread.reset, lent_thread.set(thread))
            guards.append(thread.serve_while_waiting)
            stack.callback(guards.remove, thread.serve_while_waiting)
            yield thread

    def _handle(self, job: Job[Any] | JobInfo) -> Job[Any]:
        if not isinstance(job, Job | JobInfo):
            raise limits.refuse("job", "a Job, or a JobInfo such as assert_enqueued returns", job)
        return job if isinstance(job, Job) else self.app.job(job.id)

    def _is_passed_on(self, failed: JobInfo) -> bool:
        """Return whether every path from a failed job ends at a caller or a tolerant gather, which gets its error.

        A caller that does not catch the error fails too, and that failure is judged in its own right.
        """
        engine = self.app.client.engine
        try:
            frontier = [self._handle(failed).key]
        except JobNotFound:
            return False
        seen = set(frontier)
        while frontier:
            key = frontier.pop()
            connected = ops.run(read_jobs(engine, ops.run(engine.dependants(key, _ALL))))
            following = [job for job in connected if key in (job.details.after or ())]
            if not following or any(job.state is State.CANCELLED for job in following):
                return False
            frontier += (job.key for job in following if not job.details.tolerant and job.key not in seen)
            seen.update(frontier)
        return True

    def _now(self) -> float:
        return time.time() + self._ahead

    def _next_due(self) -> float:
        """Return when the next job or schedule falls due.

        Past times are ignored: a job that is still due after a drain has no task here, or is in a paused queue.
        """
        times = [job.scheduled_for for job in self.app.jobs(State.SCHEDULED, limit=_ALL)]
        times += [schedule.next_run for schedule in self.app.schedules.list() if not schedule.paused]
        ahead = (each.timestamp() for each in times if each and each.timestamp() > self._drained_at)
        return min(ahead, default=float("inf"))

    def _watched(self, note: Callable[[BaseException, JobInfo | None], None]) -> App:
        """Return a copy of the app that passes each failure to `note`, with its job if the failure is final.

        The copy has no streams or rates, so that a burst ends promptly. It isolates no task, since a child process
        would use the app's real store.
        """
        self.app.registry.import_includes()
        app = copy.copy(self.app)
        registry = app.registry = copy.copy(app.registry)
        registry.failure_hooks = [Hook(lambda job, error: note(error, job), False), *registry.failure_hooks]
        registry.tasks = {
            name: structs.replace(
                task,
                isolate=False,
                policy=_NotingPolicy(**structs.asdict(task.policy), note=note),
                limit=_without_rate(task.limit),
                lane_limit=_without_rate(task.lane_limit),
            )
            for name, task in registry.tasks.items()
            if not task.singleton
        }
        return app


class _NotingPolicy(RetryPolicy, frozen=True):
    """A retry policy that also notes the failures that will be retried, which failure hooks are not told of."""

    note: Callable[[BaseException, None], None]

    def judge(self, error: BaseException, earlier_failures: int) -> Verdict:
        verdict = super().judge(error, earlier_failures)
        if verdict.delay is not None and verdict.outcome is not Outcome.POSTPONED:
            self.note(error, None)
        return verdict


def _without_rate(limit: Limit | None) -> Limit | None:
    return structs.replace(limit, rate=None) if limit and (limit.running or limit.ordered) else None


def _by_name(
    task: Enqueuer[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], *, defaults: bool
) -> dict[object, Any]:
    """Return a call's arguments by name, so that they match whether given by position, by keyword or by default."""
    bound = task.signature.python.bind_partial(*args, **kwargs)
    if defaults:
        bound.apply_defaults()
    named: dict[object, Any] = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            named |= dict(enumerate(value))
        else:
            named |= value if parameter.kind is parameter.VAR_KEYWORD else {name: value}
    return named


def _call(task: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    keywords = (f"{name}={value!r}" for name, value in kwargs.items())
    return f"{task}({', '.join([*map(repr, args), *keywords])})"


def _call_of(job: JobInfo) -> str:
    return _call(job.task, job.args, job.kwargs)


def _standing(job: JobInfo) -> str:
    if job.waiting_for:
        return f"It waits for {' and '.join(map(str, job.waiting_for))}."
    return f"It is {job.state}." + (" Call drain() to run it." if job.state is State.PENDING else "")


def _listing(jobs: list[JobInfo]) -> str:
    lines = [f"\n  {_call_of(job)}, {job.state}" for job in jobs[:_SHOWN]]
    more = f"\n  and {len(jobs) - _SHOWN:,} more" if len(jobs) > _SHOWN else ""
    return f"The store has:{''.join(lines)}{more}" if jobs else "The store has no jobs."
