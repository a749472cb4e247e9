"""One event loop's connections to one Redis server."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec import Struct

from treadle.engines.redis.link import BROKEN, REFUSALS, Connection, NotSent
from treadle.engines.redis.packing import Packed
from treadle.model.interrupts import pass_on_interrupt

FRESH_FOR = 0.5
"""A connection that has been idle for longer is checked before it is used."""

_MAX_CONNECTIONS = 16
_SLOWEST_BYTES_PER_SECOND = 2**20


class _Call(Struct, eq=False):
    """A call in progress. It is `queued` until it may have a connection, and `late` once the timer has cancelled it."""

    task: "asyncio.Task[Any]"
    cancelling: int  # The task's count of cancellations when the call began.
    due: float
    queued: bool = False
    late: bool = False


class LoopPool:
    """A pool of asyncio connections, which are closed when their event loop shuts down.

    Its calls share one coarse timer, which cancels those that are late. `asyncio.timeout` would cost a tenth of a
    round trip, and on Python 3.11 `asyncio.wait_for` can swallow the caller's own cancellation.
    """

    def __init__(self, connect: Callable[[], Connection], timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._idle: list[tuple[Connection, float, float]] = []  # With when each was opened and last used.
        self._permits = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._calls: set[_Call] = set()
        self._tick_at: float | None = None
        self._answered_at = 0.0
        self._shutdown_hook: AsyncIterator[None] | None = None
        self.retired_at = 0.0  # Connections that were opened before this time are not used again.

    async def send(self, request: Packed, replies: int, size: int, patience: float) -> list[Any]:
        """Send packed commands and return their replies. The timeout is `patience`, plus time to move `size` bytes."""
        task = asyncio.current_task()
        assert task
        call = _Call(task, task.cancelling(), time.monotonic() + patience, queued=True)
        connection, permitted, sent = None, False, False
        try:
            self._calls.add(call)
            if self._tick_at is None:
                self._set_timer()
            permitted = await self._permits.acquire()
            call.queued = False
            call.due = max(call.due, self._answered_at + patience) + size / _SLOWEST_BYTES_PER_SECOND
            while self._idle and not connection:
                connection, opened, used = self._idle.pop()
                is_fresh = time.monotonic() < used + FRESH_FOR
                if opened < self.retired_at or not (is_fresh or await _is_sound(connection)):
                    await connection.disconnect(nowait=True)
                    connection = None
            if not connection:
                await self._close_with_the_loop()
                connection, opened = self._connect(), time.monotonic()
                await connection.connect()
            sent = True
            await connection.send_packed_command(request, False)
            answers = []
            for _ in range(replies):
                try:
                    answers.append(await connection.read_response(True))
                except REFUSALS as refusal:
                    answers.append(refusal.with_traceback(None))
        except BaseException as error:
            self._calls.discard(call)
            timed_out = call.late and task.uncancel() <= call.cancelling
            if connection:
                await connection.disconnect(nowait=True)
            if not (timed_out or isinstance(error, BROKEN)):
                raise
            await self._close()  # What broke this connection has probably broken the others.
            failure = TimeoutError() if timed_out else error
            if not sent:
                raise NotSent from failure
            if timed_out:
                raise failure from None
            raise
        else:
            self._answered_at = time.monotonic()
            self._idle.append((connection, opened, self._answered_at))
            return answers
        finally:
            try:
                self._calls.discard(call)
            finally:
                if permitted:
                    self._permits.release()

    def _set_timer(self) -> None:
        tick_at = time.monotonic() + self._timeout / 8
        self._loop.call_later(self._timeout / 8, self._cancel_late_calls, tick_at)
        self._tick_at = tick_at

    def _cancel_late_calls(self, meant_for: float) -> None:
        """Cancel the calls that are past their time.

        Time for which the event loop was blocked does not count, since replies may have been waiting unread.
        """
        self._tick_at, held_up = None, time.monotonic() - meant_for
        if self._calls:
            self._set_timer()
        # A call that is queued for a connection is not late while the server answers those ahead of it.
        queue_moves = self._answered_at > meant_for - self._timeout
        for call in self._calls:
            if held_up > self._timeout / 8:
                call.due += held_up
            elif call.due <= meant_for + held_up and not call.late and not (call.queued and queue_moves):
                call.late = True
                call.task.cancel()

    async def _close_with_the_loop(self) -> None:
        if self._shutdown_hook is None:
            self._shutdown_hook = self._until_the_loop_ends()
            await anext(self._shutdown_hook)

    async def _until_the_loop_ends(self) -> AsyncIterator[None]:
        """Close the connections when the loop closes its async generators, which is its only notice of a shutdown."""
        try:
            yield
        finally:
            await self._close()

    async def _close(self) -> None:
        while self._idle:
            await self._idle.pop()[0].disconnect(nowait=True)


async def _is_sound(connection: Connection) -> bool:
    """Whether an idle connection still works. It does not if the server has hung up."""
    try:
        return await connection.read_response(True, timeout=0) is None
    except BROKEN as error:
        pass_on_interrupt(error)
        return False
