"""Waits for jobs to end. All of a client's waiters share their reads, and one poll."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from msgspec import structs

from treadle.client.batching import BatchedCall, Batcher
from treadle.client.waiting import Guards, Wait
from treadle.engines.background import Background, predates_gevent
from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op, run
from treadle.engines.protocol import Engine
from treadle.engines.records import Detail, Record
from treadle.model.errors import StoreError, StoreUnavailable
from treadle.model.jobs import State

_POLL = 1.0
_POLL_PAUSE_FACTOR = 10  # With very many waiters, the poll pauses for this many times as long as it worked.
_READ_AT_ONCE = 250


class Results:
    """Does the waiting for `Job.result`.

    A waiter reads its job once, and again when the engine's wake-ups say that the job has ended. Those can be
    lost, so a thread also polls for all of the awaited jobs together. Before a thread blocks, it calls each of the
    `guards`, with which a worker in this process refuses or warns of a wait that could never end.
    """

    def __init__(self, engine: Engine, guards: Guards) -> None:
        self._engine = engine
        self._guards = guards
        self._reads = Batcher(_Reads(engine))
        self._poller = Background(self._poll_while_awaited, lambda: engine.wakeups.awaited())

    def wait(self, key: int, timeout: float) -> Op[Record | None]:
        """Return the job once it has ended, or as it is after `timeout` seconds. Returns None if it does not exist.

        Only its state and result are sure to be up to date.
        """
        wakeups, deadline = self._engine.wakeups, time.monotonic() + timeout
        record: Record | None = None
        wait, should_read = Wait(key, deadline, self._guards), True
        try:
            while True:
                wakeups.subscribe(key, wait.wake)  # A wake-up or a fork ends a subscription.
                if should_read:
                    try:
                        record = yield BatchedCall(self._reads, key)
                    except StoreUnavailable:
                        # Once the job has been read, an outage is an error only if it outlasts the timeout.
                        if record is None or time.monotonic() > deadline:
                            raise
                    if record is None or record.state.finished or time.monotonic() >= deadline:
                        return record
                has_poller = self._poller.start()  # Without one, this caller has to poll for itself.
                was_woken = yield wait
                if record and wait.result:
                    return structs.replace(record, state=State.COMPLETED, result=wait.result)
                should_read = was_woken or not has_poller or time.monotonic() >= deadline
        finally:
            wakeups.unsubscribe(key, wait.wake)
            wait.close()

    def _poll_while_awaited(self) -> None:
        time.sleep(_POLL)
        while not predates_gevent() and (keys := self._engine.wakeups.awaited()):
            began = time.thread_time()
            try:
                run(piece_by_piece(keys, self._wake_finished, _READ_AT_ONCE))
            except StoreUnavailable:
                pass
            except StoreError:
                # Each waiter then reads its own job, gets the same error, and raises it.
                self._engine.wakeups.finished(keys)
            time.sleep(max(_POLL, _POLL_PAUSE_FACTOR * (time.thread_time() - began)))

    def _wake_finished(self, keys: Sequence[int]) -> Op[tuple[int, None]]:
        handled, records = yield from self._engine.read(keys, Detail.SUMMARY, watch=True)
        unfinished = {record.key for record in records if not record.state.finished}
        self._engine.wakeups.finished(key for key in keys[:handled] if key not in unfinished)
        return handled, None


class _Reads:
    """Reading awaited jobs, as the `Batchable` operation of a batcher."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def one(self, key: int) -> Op[Record | None]:
        return (yield from self.many([key]))[0]

    def fit(self, keys: Iterator[int]) -> int:
        return len(list(islice(keys, _READ_AT_ONCE)))

    def many(self, keys: list[int]) -> Op[list[Record | None]]:
        distinct = list(dict.fromkeys(keys))
        handled, records = yield from self._engine.read(distinct, Detail.RESULT, watch=True)
        found: dict[int, Record | None] = dict.fromkeys(distinct[:handled])
        found.update((record.key, record) for record in records)
        return [found[key] for key in takewhile(found.__contains__, keys)]
