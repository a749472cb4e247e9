"""Waits for jobs to end. All of a client's waiters share their reads, and one poll."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice, takewhile

from treadle.client.batching import Batcher, Shared
from treadle.client.current import current
from treadle.engines.background import Background, predates_gevent
from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Alarm, Op, run
from treadle.engines.protocol import Engine
from treadle.engines.records import Record
from treadle.model.errors import StoreError, StoreUnavailable

_POLL = 1.0
_REST = 10  # With very many waiters, the poll rests for this many times as long as it worked.
_READ_AT_ONCE = 250
_JOB_NAP, _THREAD_NAP, _TASK_NAP = 0.2, 1.0, 30.0


class Results:
    """A waiter reads its job once, and again when the engine's signals say that the job has ended.

    Those signals can be lost, so a thread also polls for all of the awaited jobs together.
    """

    def __init__(self, engine: Engine, guards: list[Callable[[int], None]]) -> None:
        self._engine = engine
        self._guards = guards
        self._reads = Batcher(_Watches(engine))
        self._poller = Background(self._poll_while_awaited, lambda: engine.signals.awaited())

    def wait(self, key: int, patience: float) -> Op[Record | None]:
        """The job once it has ended, or as it is after `patience` seconds. None if there is no such job."""
        signals, deadline = self._engine.signals, time.monotonic() + patience
        record: Record | None = None
        wait, worth_a_look = _Wait(key, deadline, self._guards), True
        try:
            while True:
                signals.subscribe(key, wait.alarm.ring)  # Each time, since a signal or a fork ends it.
                if worth_a_look:
                    try:
                        record = yield Shared(self._reads, key)
                    except StoreUnavailable:
                        # A wait that has begun rides out an outage.
                        if record is None or time.monotonic() > deadline:
                            raise
                    if record is None or record.state.finished or time.monotonic() >= deadline:
                        return record
                polled = self._poller.start()
                worth_a_look = (yield wait) or not polled or time.monotonic() >= deadline
        finally:
            signals.unsubscribe(key, wait.alarm.ring)
            wait.close()

    def _poll_while_awaited(self) -> None:
        time.sleep(_POLL)
        while not predates_gevent() and (keys := self._engine.signals.awaited()):
            began = time.thread_time()
            try:
                run(piece_by_piece(keys, self._signal_the_ended, _READ_AT_ONCE))
            except StoreUnavailable:
                pass
            except StoreError:
                self._engine.signals.finished(keys)  # Each waiter then meets the refusal, and raises it.
            time.sleep(max(_POLL, _REST * (time.thread_time() - began)))

    def _signal_the_ended(self, keys: Sequence[int]) -> Op[tuple[int, None]]:
        handled, records = yield from self._engine.watch(keys)
        unfinished = {record.key for record in records if not record.state.finished}
        self._engine.signals.finished(key for key in keys[:handled] if key not in unfinished)
        return handled, None


class _Wait:
    """A step that waits for a signal or the deadline, and may end sooner. True if there was a signal.

    A job that waits lends its slot until `close`, since the awaited job may need that very slot.
    """

    def __init__(self, key: int, deadline: float, guards: list[Callable[[int], None]]) -> None:
        self._key, self._deadline, self._guards = key, deadline, guards
        self._job = current.get(None)
        self._loan: ExitStack | None = None
        self.alarm = Alarm()

    def run(self) -> bool:
        """It ends now and then, because a guard may object only later, or the waiting job be told to stop."""
        for guard in tuple(self._guards):
            guard(self._key)
        if self._job:
            self._job.raise_if_cancelled()
        self._prepare(_JOB_NAP if self._job else _THREAD_NAP)
        return self.alarm.run()

    async def arun(self) -> bool:
        self._prepare(_TASK_NAP)
        return await self.alarm.arun()

    def _prepare(self, nap: float) -> None:
        self.alarm.timeout = min(self._deadline - time.monotonic(), nap)
        if self._job and self._job.host and self._loan is None:
            self._loan = ExitStack()
            self._loan.enter_context(self._job.host.waiting(self._job))

    def close(self) -> None:
        if self._loan:
            self._loan.close()


class _Watches:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def one(self, key: int) -> Op[Record | None]:
        return (yield from self.many([key]))[0]

    def fit(self, keys: Iterator[int]) -> int:
        return len(list(islice(keys, _READ_AT_ONCE)))

    def many(self, keys: list[int]) -> Op[list[Record | None]]:
        distinct = list(dict.fromkeys(keys))
        handled, records = yield from self._engine.watch(distinct)
        found: dict[int, Record | None] = dict.fromkeys(distinct[:handled])
        found.update((record.key, record) for record in records)
        return [found[key] for key in takewhile(found.__contains__, keys)]
