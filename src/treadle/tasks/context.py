"""What a task can do to its own job. `facts.py` has what it can see of it."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, Protocol, TypeVar, overload

from treadle.client.client import Client
from treadle.client.current import current as _current
from treadle.codec.values import PLAIN, Codec
from treadle.engines.ops import Op, Sleep, arun, run
from treadle.engines.postgres.user_connections import adapt
from treadle.model import limits
from treadle.model.errors import NoCurrentJob, StoreFull, StoreUnavailable
from treadle.model.jobs import Progress
from treadle.model.limits import Duration
from treadle.model.text import cut
from treadle.tasks.children import ChildCall
from treadle.tasks.emitter import Emitter
from treadle.tasks.facts import JobFacts
from treadle.tasks.receiving import decode_signal, receive
from treadle.tasks.steps import (
    CLOCK_ERROR,
    Asleep,
    Step,
    Steps,
    call_awaiting,
    call_blocking,
    refuse_inside_step,
    watching_transactions,
)
from treadle.tasks.transaction_steps import InTransaction
from treadle.tasks.transactions import relay_of
from treadle.tasks.waits import Turn, Unarrived, Wait, Waits
from treadle.tasks.workflows import Flow

if TYPE_CHECKING:
    import asyncio

    from treadle.tasks.side_by_side import SideBySide

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

current: "ContextVar[CurrentJob]" = _current

_MAX_MESSAGE = 1000


class Host(Protocol):
    """What a running job needs from its worker. An isolated job gets a proxy that passes each call to the worker."""

    client: Client
    burst: bool  # Whether the worker exits once there is nothing to do.

    @property
    def session(self) -> str:
        """The name of the session that has claimed the job."""

    def now(self) -> float:
        """Return the store's time, in seconds."""

    def progressed(self, job: "CurrentJob") -> None:
        """Take note that the job has a new `last_progress` to report."""

    def emitted(self, job: "CurrentJob", chunk: bytes) -> None:
        """Have a chunk added to the job's output soon, and before its next step or its outcome. It does not wait."""

    def waiting(self, job: "CurrentJob") -> AbstractContextManager[None]:
        """Lend the job's slot to others while it waits for another job's result."""

    def load_steps(self, job: "CurrentJob", name: str | None) -> Op[dict[str, bytes | None]]:
        """Return the job's saved steps, as `Engine.steps` gives them."""

    def save_step(self, job: "CurrentJob", name: str, value: bytes) -> Op[None]:
        """Save a step's value with the job. Raises JobCancelled if the job is no longer this worker's."""


class CurrentJob(JobFacts, eq=False):
    """The job that is running, as its task sees it. `treadle.current_job()` returns it.

    When a task is called directly, the current job is a stand-in that stores nothing.
    """

    host: Host | None = None
    stop_reason: Exception | None = None
    last_progress: Progress | None = None
    steps: Steps | None = None
    # This is set when the job goes to sleep, in case the task swallows the exception.
    asleep_until: float | None = None
    awaits: list[str] | None = None  # The steps whose arrival is to end that sleep.
    waits: Waits | None = None
    side_by_side: "SideBySide | None" = None
    event_loop: "asyncio.AbstractEventLoop | None" = None  # The worker's, if the job runs on it.
    asyncio_task: "asyncio.Task[None] | None" = None
    # The unfinished asyncio tasks that it has started outside its steps.
    subtasks: "set[asyncio.Task[Any]] | None" = None
    emitter: Emitter | None = None
    caller: "CurrentJob | None" = None  # For a stand-in, the running job that has called the task directly.
    secrets: Sequence[str] = ()  # The text of its redacted arguments, to keep out of its errors and logs.

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id} of {self.task}>"

    @property
    def cancelled(self) -> bool:
        """True once the job should stop: it was cancelled or timed out, or its worker is shutting down."""
        return self.stop_reason is not None

    @property
    def revoked(self) -> bool:
        """Whether the job is no longer this worker's. It is internal."""
        return False

    @property
    def is_settled(self) -> bool:
        """Whether this attempt and its hooks have ended. It is internal."""
        return False

    def raise_if_cancelled(self) -> None:
        """Raise an exception if the job should stop. Call it now and then in long blocking code."""
        if self.stop_reason is not None:
            raise self.stop_reason

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report how far the job is. It is cheap enough for a tight loop, and raises once the job should stop.

        A message of over 1,000 characters is cut, and ends in "[...]".
        """
        self.raise_if_cancelled()
        if message is not None:
            message = cut(str(message), _MAX_MESSAGE).encode(errors="backslashreplace").decode()
        last = self.last_progress or Progress(0)
        self.last_progress = Progress(
            _number(done),
            last.total if total is None else _number(total),
            last.message if message is None else message,
        )
        if self.host:
            self.host.progressed(self)

    def advance(self, amount: float = 1) -> None:
        """Add `amount` to the progress that has been reported so far."""
        self.progress((self.last_progress.done if self.last_progress else 0) + _number(amount))

    def emit(self, value: object) -> None:
        """Add a chunk to the job's output, which `job.output()` reads.

        It never waits for the store, and raises once the job should stop.
        """
        self.raise_if_cancelled()
        if self.host:
            if self.emitter is None:
                self._refuse_in_batch("output")
                used = (self.details and self.details.output_bytes) or 0
                self.emitter = Emitter(self.host.client.codec_for_all(self.task), used)
            self.host.emitted(self, self.emitter.encode(value))

    async def aemit(self, value: object) -> None:
        """The asyncio form of `emit`. Since `emit` never waits, an async task may call either."""
        self.emit(value)

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function and save its value with the job. When the job runs again, the call is skipped."""
        raise_if_asleep(self)
        step = self._next_step(name, function)
        if step and (saved := run(step.recall())):
            return saved[0]  # type: ignore[no-any-return]
        with watching_transactions() as deferrers:
            value = call_blocking(name, function, *args, **kwargs)
        if step:
            run(step.record(value, deferrers))
        return value

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def astep(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def astep(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The asyncio form of `step`. The function may be `async def` or a plain function."""

        async def take(step: Step | None) -> Any:
            if step and (saved := await arun(step.recall())):
                return saved[0]
            raise_if_settled(self)
            with watching_transactions() as deferrers:
                value = await call_awaiting(name, function, *args, **kwargs)
            if step:
                await arun(step.record(value, deferrers))
            return value

        with self._sleeping_from_any_task():
            raise_if_asleep(self)
            if step := self._next_step(name, function):
                return await self.open_side_by_side().step(step.name, partial(take, step))
        return await take(None)

    def using(self, *, connection: object) -> "InTransaction | CurrentJob":
        """Return something whose `step` and `astep` are saved in this connection's transaction, or not at all.

        In a direct call, and on a store in memory, they are plain steps.
        """
        raise_if_asleep(self)
        adapted = adapt(connection)
        if self.host is None or not self.host.client.engine.shared:
            return self
        return InTransaction(self, relay_of(self.host.client), adapted)

    def sleep(self, name: str, duration: Duration) -> None:
        """Pause the job for `duration`, without holding a worker's slot.

        The attempt ends here. The next attempt starts after `duration`, skips the saved steps, and passes this call.
        """
        self._wait(self._sleep(name, duration))

    async def asleep(self, name: str, duration: Duration) -> None:
        """The asyncio form of `sleep`: pause the job for `duration`, without holding a worker's slot."""
        await self._await(partial(self._sleep, name, duration))

    def _sleep(self, name: str, duration: Duration) -> Wait[None]:
        seconds = limits.wait("duration", duration)
        step = self._next_step(name, float)

        def steps() -> Op[list[str]]:
            yield from ()
            return [step.name] if step else []

        return Wait(steps, partial(self._look_at_clock, step, seconds))

    def _look_at_clock(self, step: Step | None, seconds: float) -> Op[Unarrived | None]:
        if not (self.host and step):
            yield Sleep(seconds)
            return None
        if saved := (yield from step.recall()):
            (until,) = saved
        else:
            until = self.host.now() + seconds
            yield from step.record(until)
        return Unarrived(None, until) if until - self.host.now() > CLOCK_ERROR else None

    @overload
    def wait_for(self, name: str, timeout: Duration | None = None, *, type: type[T]) -> T: ...
    @overload
    def wait_for(self, name: str, timeout: Duration | None = None, *, type: object = Any) -> Any: ...
    def wait_for(self, name: str, timeout: Duration | None = None, *, type: object = Any) -> Any:
        """Return the value of the next signal of this name, which `job.signal` sends. Raises WaitTimeout.

        If the signal has not come, the attempt ends here as it does at `sleep`. With `type`, the value is checked and
        converted as an argument with that annotation would be.
        """
        return self._wait(self._wait_for(name, timeout, type))

    @overload
    async def await_for(self, name: str, timeout: Duration | None = None, *, type: type[T]) -> T: ...
    @overload
    async def await_for(self, name: str, timeout: Duration | None = None, *, type: object = Any) -> Any: ...
    async def await_for(self, name: str, timeout: Duration | None = None, *, type: object = Any) -> Any:
        """The asyncio form of `wait_for`: return the value of the next signal of this name."""
        return await self._await(partial(self._wait_for, name, timeout, type))

    def _wait_for(self, name: str, timeout: Duration | None, hint: object) -> Wait[Any]:
        name = limits.name("A signal's name", name)
        seconds = None if timeout is None else limits.wait("timeout", timeout)
        host, waits = self._open_waits("wait_for()")
        decode = partial(decode_signal, host.client.codec_for_all(self.task), name, hint)
        first = waits.next_use("wait_for", name)
        return Wait(
            partial(waits.steps_of, first),
            lambda: receive(waits, first, seconds, host.now(), decode),
            partial(waits.unreceived_if_cancelled, name),
        )

    def call(self, name: str, flow: Flow[R]) -> R:
        """Enqueue a prepared call or a workflow as this job's child, exactly once, and return its result.

        If the child is unfinished, this attempt ends here and frees its slot. When the child has ended, the task runs
        again from the top, and this call returns the result. It raises JobFailed if the child failed, and JobCancelled
        if the child was cancelled. Cancelling this job cancels its unfinished children.
        """
        # A helper thread may have no current job, whose tags the child must inherit.
        context = copy_context()
        context.run(current.set, self)
        return context.run(self._wait, self._call(name, flow))

    async def acall(self, name: str, flow: Flow[R]) -> R:
        """The asyncio form of `call`: enqueue a child exactly once, and return its result."""
        return await self._await(partial(self._call, name, flow))

    def _call(self, name: str, flow: Flow[R]) -> Wait[R]:
        name = limits.name("A child's name", name)
        if not isinstance(flow, Flow):
            raise limits.refuse("A child", "a workflow or a prepared call, such as count.prepare(text)", flow)
        host, waits = self._open_waits("call()")
        first = waits.next_use("call", name)
        return Wait(partial(waits.steps_of, first), partial(self._look_at_child, host, waits, first, flow))

    def _look_at_child(self, host: Host, waits: Waits, first: Turn, flow: Flow[R]) -> Op[R | Unarrived]:
        child = ChildCall(host.client, host.session, self, waits, (yield from waits.latest(first)), flow)
        found = yield from retry_during_outage(self, lambda: child.advance(host.now()))
        return found if isinstance(found, Unarrived) else child.value_of(found, self._step_codec())

    def _open_waits(self, method: str) -> tuple[Host, Waits]:
        raise_if_asleep(self)
        refuse_inside_step(method)
        if not (steps := self.open_steps()) or not self.host:
            raise NoCurrentJob(
                f"{method} needs a stored job, but {self.task} was called directly. Enqueue it."
            )
        self.waits = self.waits or Waits(steps, self.history)
        return self.host, self.waits

    def _wait(self, wait: Wait[T]) -> T:
        """Return what a wait has found, or else end the attempt."""
        if isinstance(found := run(wait.look()), Unarrived):
            self.fall_asleep([found])
        return found

    async def _await(self, begin: Callable[[], Wait[T]]) -> T:
        """Do what `_wait` does, in order with the steps and waits beside this one."""
        with self._sleeping_from_any_task():
            wait = begin()
            if self.host:
                return await self.open_side_by_side().wait(wait)
        found = await arun(wait.look())  # A direct call can only sleep, and does so in place.
        assert not isinstance(found, Unarrived)
        return found

    def _sleeping_from_any_task(self) -> AbstractContextManager[None]:
        # That module imports asyncio, and a program that only enqueues starts sooner without it.
        from treadle.tasks.side_by_side import sleeping_from_any_task

        return sleeping_from_any_task(self)

    def open_side_by_side(self) -> "SideBySide":
        """Return what takes this attempt's async steps and waits, after `open_steps`. It is internal."""
        if self.side_by_side is None:
            from treadle.tasks.side_by_side import SideBySide

            assert self.host and self.steps
            self.side_by_side = SideBySide(self, self.steps, self.host.now)
        return self.side_by_side

    def fall_asleep(self, wanted: list[Unarrived]) -> NoReturn:
        """End the attempt until any of these waits is over. It is internal."""
        assert self.host
        self.awaits = sorted({*(self.awaits or ()), *(each.step for each in wanted if each.step)}) or None
        self.asleep_until = min(self.asleep_until or math.inf, *(each.until for each in wanted))
        raise Asleep(max(0, self.asleep_until - self.host.now()))

    def _next_step(self, name: str, function: Callable[..., Any]) -> Step | None:
        """Return the step that the task has reached, or None in a direct call, where steps are not saved."""
        steps = self.open_steps()
        return steps.next(name, function) if steps else None

    def open_steps(self) -> Steps | None:
        """Return this attempt's steps, or None in a direct call. It raises if the job should stop. It is internal."""
        self.raise_if_cancelled()
        raise_if_settled(self)
        if self.host and self.steps is None:
            self._refuse_in_batch("steps")
            self.steps = Steps(
                partial(self.host.load_steps, self), partial(self.host.save_step, self), self._step_codec()
            )
        return self.steps

    def _step_codec(self) -> Codec:
        return PLAIN

    def _refuse_in_batch(self, what: str) -> None:
        """Refuse something that belongs to one job, if the task is a batch task."""


def raise_if_asleep(job: CurrentJob) -> None:
    """Raise `Asleep` again if the task has caught it and carried on."""
    if job.asleep_until and job.host:
        raise Asleep(max(0, job.asleep_until - job.host.now()))


def raise_if_settled(job: CurrentJob) -> None:
    """Stop a thread or task that has outlived its attempt, since it could overwrite the steps of the next one."""
    if job.is_settled:
        raise NoCurrentJob(
            "The job's attempt has ended, so a thread or task that it began can take no steps."
        )


def retry_during_outage(job: CurrentJob, operation: Callable[[], Op[T]]) -> Op[T]:
    """Retry until the operation works or the job is told to stop. An outage or a full disk is not the job's fault."""
    while True:
        try:
            return (yield from operation())
        except (StoreUnavailable, StoreFull):
            job.raise_if_cancelled()
        yield Sleep(0.1)


def _number(value: float) -> float:
    try:
        if math.isfinite(value):
            return value if type(value) is int else float(value)
    except (TypeError, OverflowError):
        pass
    raise limits.refuse("Progress", "a finite number", value)


def current_job() -> CurrentJob:
    """Return the job that the calling code runs in. Raises NoCurrentJob outside a task."""
    try:
        return current.get()
    except LookupError:
        raise NoCurrentJob(
            "current_job() works only inside a task. A thread that a task starts gets the job only if its "
            "function is run with contextvars.copy_context().run."
        ) from None


def running_job() -> CurrentJob | None:
    """Return the job that a worker is running in this context, even inside a task that it has called directly."""
    job = current.get(None)
    return job and (job if job.host else job.caller)
