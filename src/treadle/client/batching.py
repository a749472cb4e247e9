"""Lets concurrent calls of one kind share round trips to the store.

A call that finds no other in flight makes its own trip, and waits for nothing. Calls that arrive meanwhile are
queued, and a background thread or task sends them in batches. So no caller ever carries another's request, and
interrupting or cancelling one caller cannot harm the others.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from msgspec import Struct

from treadle.engines.background import Background, predates_gevent
from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Alarm, Op, arun, run, waiting_since
from treadle.model.errors import OutcomeUnknown, StoreUnavailable

if TYPE_CHECKING:
    import asyncio

Q = TypeVar("Q")
A = TypeVar("A")

_LINGER = 1.0
_OVERDUE_SHARE = 0.9  # A request that has used this much of its timeout is not worth another trip.


class Batchable(Protocol[Q, A]):
    """An operation that can send one request of type Q, or many together, and gets an answer of type A for each."""

    def one(self, request: Q, /) -> Op[A]: ...

    def fit(self, requests: Iterator[Q], /) -> int:
        """Return how many of the first requests can share a trip, which is at least one."""

    def many(self, requests: list[Q], /) -> Op[list[A]]:
        """Send the requests, and return answers to one or more from the front. The others are sent again later."""


class _QueuedCall(Struct):
    """A request that waits for a batch, and later holds its answer or error for the caller."""

    request: Any
    arrived: float
    wake: Callable[[], object] | None  # None once its caller has given up.
    done: bool = False
    answer: Any = None
    error: Exception | None = None

    def settle(self, answer: Any, error: Exception | None = None) -> None:
        self.answer, self.error, self.done = answer, error, True
        if wake := self.wake:
            wake()

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.answer


class _Backlog:
    """Requests that wait for a trip. Any caller may append, and only the one sender removes."""

    def __init__(self, operation: Batchable[Any, Any]) -> None:
        self._operation = operation
        self.queued: list[_QueuedCall] = []
        self._failing_since: float | None = None

    def send_batch(self) -> Op[None]:
        """Send as many queued requests as fit in one trip, and give their callers the answers or the error."""
        count = self._operation.fit(each.request for each in self.queued)
        batch, began = [each for each in self.queued[:count] if each.wake], time.monotonic()
        # While the store answers, each trip gets the whole timeout, however long its requests were queued. During an
        # outage their wait counts too, or a caller would have to sit through the timeout of every trip before its own.
        if batch and self._failing_since is not None:
            waiting_since.set(began := max(batch[0].arrived, self._failing_since))
        else:
            waiting_since.set(None)
        try:
            answers = (yield from self._operation.many([each.request for each in batch])) if batch else []
        except BaseException as error:
            del self.queued[:count]
            self._fail(batch, error, began)
            if not isinstance(error, Exception):
                raise
        else:
            self._failing_since = None
            self.queued[:count] = batch[len(answers) :]
            for each, answer in zip(batch, answers, strict=False):
                each.settle(answer)

    def _fail(self, batch: list[_QueuedCall], error: BaseException, began: float) -> None:
        """Give a failed trip's error to its callers, and to any queued callers whose time has run out meanwhile."""
        if type(error) is StoreUnavailable:
            # Nothing was written. The timeout was the first request's, so the others are queued again.
            self.queued[:0] = batch[1:]
            del batch[1:]
        if isinstance(error, StoreUnavailable):
            self.fail_overdue(error, began)
        if not isinstance(error, Exception):
            error = OutcomeUnknown("The task that carried this call to the store was cancelled.")
        for each in batch:
            each.settle(None, error)

    def fail_overdue(self, error: StoreUnavailable, began: float) -> None:
        """Fail the requests that have waited about as long as the trip that began at `began` and has timed out."""
        if self._failing_since is None:
            self._failing_since = began
        latest = began + (1 - _OVERDUE_SHARE) * (time.monotonic() - began)
        overdue = list(takewhile(lambda each: each.arrived <= latest, self.queued))
        del self.queued[: len(overdue)]
        reason = str(error)
        if isinstance(error, OutcomeUnknown):
            reason = f"This call was never sent, because the one before it failed: {error}"
        for each in overdue:
            each.settle(None, StoreUnavailable(reason))


class _ThreadBacklog(_Backlog):
    """The backlog of blocking callers, with the thread that sends it."""

    def __init__(self, operation: Batchable[Any, Any]) -> None:
        super().__init__(operation)
        self.arrival = Alarm(_LINGER)
        self.sender = Background(self._send_until_idle, lambda: self.queued)

    def _send_until_idle(self) -> None:
        while self.queued or (not predates_gevent() and self.arrival.run()):
            if self.queued:
                run(self.send_batch())


class Batcher(Generic[Q, A]):
    """Makes calls of one operation. Threads share one backlog, and each event loop has its own."""

    def __init__(self, operation: Batchable[Q, A]) -> None:
        self._operation = operation
        self._threads: _ThreadBacklog | None = None
        reset_in_child(self, Batcher._reset)

    def _reset(self) -> None:
        if self._threads:
            for each in self._threads.queued:
                each.wake = None  # After a fork, the parent process sends this request.
        self._threads = None
        self._in_flight = False
        self._loops: dict[asyncio.AbstractEventLoop, _Backlog] = {}
        self._senders: set[asyncio.Task[None]] = set()

    def call(self, request: Q) -> A:
        """Make one call from blocking code. It is queued for a batch if another thread's call is in flight."""
        # The main thread never queues, since in a signal handler it may hold a lock that the sender needs.
        if self._in_flight and threading.get_ident() != threading.main_thread().ident:
            return self._wait_for_a_batch(request)
        try:
            self._in_flight = True
            return run(self._operation.one(request))
        finally:
            self._in_flight = False

    def _wait_for_a_batch(self, request: Q) -> A:
        if (backlog := self._threads) is None:
            backlog = self._threads = _ThreadBacklog(self._operation)
        if not backlog.sender.start():
            return run(self._operation.one(request))
        alarm = Alarm()
        queued = _QueuedCall(request, time.monotonic(), alarm.ring)
        try:
            backlog.queued.append(queued)
            backlog.arrival.ring()
            while not queued.done:
                if queued.wake is None:
                    raise OutcomeUnknown("The process forked during this call, which its parent finishes.")
                backlog.sender.start()
                alarm.run()
        finally:
            queued.wake = None
        return queued.outcome()  # type: ignore[no-any-return]

    async def acall(self, request: Q) -> A:
        """Make one call from asyncio. It is queued for a batch if another call on this event loop is in flight."""
        import asyncio

        loop = asyncio.get_running_loop()
        if (backlog := self._loops.get(loop)) is not None:
            woken: asyncio.Future[None] = loop.create_future()
            queued = _QueuedCall(
                request, time.monotonic(), lambda: None if woken.done() else woken.set_result(None)
            )
            try:
                backlog.queued.append(queued)
                await woken
            finally:
                queued.wake = None
            return queued.outcome()  # type: ignore[no-any-return]
        backlog, began, loops = _Backlog(self._operation), time.monotonic(), self._loops
        try:
            loops[loop] = backlog
            return await arun(self._operation.one(request))
        except StoreUnavailable as error:
            backlog.fail_overdue(error, began)
            raise
        finally:
            del loops[loop]
            if backlog.queued:
                self._start_sender(loop, backlog)

    def _start_sender(self, loop: "asyncio.AbstractEventLoop", backlog: _Backlog) -> None:
        def restart_if_needed(sender: "asyncio.Task[None]") -> None:
            """Start another sender if callers still wait, since the application may have cancelled this one."""
            self._loops.pop(loop, None)
            self._senders.discard(sender)
            self._start_sender(loop, backlog)

        if any(each.wake for each in backlog.queued) and not loop.is_closed():
            # It serves all callers, so it must not count as a subtask of the job that happens to start it.
            sender = Context().run(loop.create_task, _send_until_empty(backlog))
            self._senders.add(sender)
            sender.add_done_callback(restart_if_needed)
            self._loops[loop] = backlog


async def _send_until_empty(backlog: _Backlog) -> None:
    import asyncio

    while backlog.queued:
        await arun(backlog.send_batch())
        await asyncio.sleep(0)  # Callers that call again at once join the next trip.


class BatchedCall(Struct, gc=False):
    """A step that makes one call through a batcher."""

    batcher: Batcher[Any, Any]
    request: Any

    def run(self) -> Any:
        return self.batcher.call(self.request)

    def arun(self) -> Any:
        return self.batcher.acall(self.request)
