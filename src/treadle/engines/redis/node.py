"""Connections to one Redis server. redis-py connects and logs in; its pools and retries are not used."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, TypeAlias

import hiredis
import redis
from redis.exceptions import ResponseError

from treadle.engines.forks import reset_in_child
from treadle.engines.redis.link import BROKEN, Connection, Link, NotSent

Command: TypeAlias = tuple[str | bytes | int | float | memoryview, ...]

pack: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]
_FRESH_FOR = 0.5
_MAX_ASYNC_CONNECTIONS = 16
_SLOWEST_BYTES_PER_SECOND = 2**20


class Node:
    """`connect_async` is None for a user's own client, whose settings exist only in blocking form."""

    def __init__(
        self,
        connect: Callable[[], Connection],
        connect_async: Callable[[], Connection] | None,
        timeout: float,
    ) -> None:
        self._connect = connect
        self._connect_async = connect_async
        self._timeout = timeout
        reset_in_child(self, Node._reset)

    def _reset(self) -> None:
        self._idle: list[Link] = []
        self._loops: dict[asyncio.AbstractEventLoop, _LoopConnections] = {}

    def send(self, request: bytes, replies: int) -> list[Any]:
        """The replies to packed commands. An error reply is returned in its place, not raised."""
        return self.read(self.write(request), replies)

    def write(self, request: bytes, link: Link | None = None) -> Link:
        if link is None:
            try:
                link = self._idle.pop()
            except IndexError:
                link = self.new_link()
            # Finding out now that the server has hung up saves a write from an unknown outcome.
            if time.monotonic() > link.fresh_until and not link.is_sound():
                self._drop(link, broken=True)
                link = self.new_link()
        try:
            link.unread += 1
            link.socket.sendall(request)
        except BaseException as error:
            self._drop(link, broken=isinstance(error, BROKEN))
            raise
        return link

    def read(self, link: Link, replies: int) -> list[Any]:
        """The replies to the link's oldest request."""
        try:
            answers = [link.read()] if replies == 1 else [link.read() for _ in range(replies)]
        except BaseException as error:
            self._drop(link, broken=isinstance(error, BROKEN))
            raise
        link.unread -= 1
        if not link.unread:
            link.fresh_until = time.monotonic() + _FRESH_FOR
            self._idle.append(link)
        return answers

    def _drop(self, link: Link, *, broken: bool) -> None:
        link.close()  # or its reply would go to the next caller
        if broken:
            self.close()  # what broke it has probably broken the others, and trying each takes time

    def new_link(self) -> Link:
        return Link(self._connect())

    async def asend(self, request: bytes, replies: int, size: int) -> list[Any]:
        loop = asyncio.get_running_loop()
        if self._connect_async is None:
            return await loop.run_in_executor(None, self.send, request, replies)
        if (pool := self._loops.get(loop)) is None:
            self._loops = {other: pool for other, pool in list(self._loops.items()) if not other.is_closed()}
            pool = self._loops[loop] = _LoopConnections(self._connect_async, self._timeout)
            await anext(pool.lifetime)
        connection = await pool.take()
        caller = pool.deadlines.start(self._timeout + size / _SLOWEST_BYTES_PER_SECOND)
        try:
            await connection.send_packed_command(request, False)
            answers = []
            for _ in range(replies):
                try:
                    answers.append(await connection.read_response(True))
                except ResponseError as refusal:
                    answers.append(refusal)
        except BaseException as error:
            timed_out = pool.deadlines.end(caller)
            pool.permits.release()
            await connection.disconnect(nowait=True)
            if timed_out or isinstance(error, BROKEN):
                await pool.close()
            if timed_out:
                raise TimeoutError from None
            raise
        pool.deadlines.end(caller)
        pool.idle.append((connection, time.monotonic()))
        pool.permits.release()
        return answers

    def close(self) -> None:
        with suppress(IndexError):
            while True:  # one at a time, since other threads take from the same list
                self._idle.pop().close()


class _Deadlines:
    """Timeouts for one loop's calls, on one coarse timer: `asyncio.timeout` costs a tenth of a round trip."""

    def __init__(self, every: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._every = every
        self._due: dict[asyncio.Task[Any], float] = {}
        self._ticking = False

    def start(self, seconds: float) -> asyncio.Task[Any]:
        caller = asyncio.current_task(self._loop)
        assert caller
        self._due[caller] = time.monotonic() + seconds
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(self._every, self._tick)
        return caller

    def end(self, caller: asyncio.Task[Any]) -> bool:
        """Whether it was cancelled for being late, and for no other reason."""
        return self._due.pop(caller, None) is None and not caller.uncancel()

    def _tick(self) -> None:
        now = time.monotonic()
        for caller in [caller for caller, due in self._due.items() if due <= now]:
            del self._due[caller]
            caller.cancel()
        self._ticking = bool(self._due)
        if self._ticking:
            self._loop.call_later(self._every, self._tick)


class _LoopConnections:
    """Asyncio connections belong to one loop, and close with it."""

    def __init__(self, connect: Callable[[], Connection], timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self.idle: list[tuple[Connection, float]] = []
        self.permits = asyncio.Semaphore(_MAX_ASYNC_CONNECTIONS)
        self.deadlines = _Deadlines(timeout / 8)
        self.lifetime = self._until_the_loop_ends()

    async def _until_the_loop_ends(self) -> AsyncIterator[None]:
        """A loop closes its async generators when it shuts down, which is the only notice that it gives."""
        try:
            yield
        finally:
            await self.close()

    async def close(self) -> None:
        while self.idle:
            await self.idle.pop()[0].disconnect(nowait=True)

    async def take(self) -> Connection:
        if self.permits.locked():
            try:
                await asyncio.wait_for(self.permits.acquire(), self._timeout)
            except TimeoutError as error:
                raise NotSent from error
        else:
            await self.permits.acquire()
        try:
            while self.idle:
                connection, used = self.idle.pop()
                if time.monotonic() < used + _FRESH_FOR or await _is_alive(connection):
                    return connection
            connection = self._connect()
            try:
                async with asyncio.timeout(self._timeout):
                    await connection.connect()
            except (redis.RedisError, OSError) as error:
                await connection.disconnect(nowait=True)
                raise NotSent from error
            return connection
        except BaseException:
            self.permits.release()
            raise


async def _is_alive(connection: Connection) -> bool:
    with suppress(redis.RedisError, OSError):
        if not await connection.can_read():
            return True
    await connection.disconnect(nowait=True)
    return False
