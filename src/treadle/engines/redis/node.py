"""Connections to one Redis server. redis-py's pools and retries are not used: they can send a write twice."""

import asyncio
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from treadle.engines.forks import reset_in_child
from treadle.engines.redis.link import BROKEN, Connection, Link
from treadle.engines.redis.loop_pool import FRESH_FOR, LoopPool
from treadle.engines.redis.packing import Packed
from treadle.model.interrupts import pass_on_interrupt

# Freeing a parent's asyncio connections in its child would take them out of the selector that both still share.
_inherited: list[object] = []


class Node:
    """One Redis server, with a pool of blocking connections and a pool for each event loop.

    `connect` makes a blocking connection with a given timeout. If `connect_async` is None, asyncio callers use
    blocking connections on a thread. A call's `patience` replaces `timeout` when the call has less time left than
    that.
    """

    def __init__(
        self,
        connect: Callable[[float], Connection],
        connect_async: Callable[[], Connection] | None,
        timeout: float,
    ) -> None:
        self._connect = connect
        self._connect_async = connect_async
        self._timeout = timeout
        # A WeakSet would run Python code when a link is freed, and a signal handler could interrupt that.
        self._links: set[weakref.ref[Link]] = set()
        self._loops: dict[asyncio.AbstractEventLoop, LoopPool] = {}
        reset_in_child(self, Node._reset)

    def _reset(self) -> None:
        if self._loops:
            _inherited.append(self._loops)
        self._loops = {}
        self._idle: dict[int | None, list[Link]] = {}
        # Greenlets outlive a fork, as does a call whose signal handler forks. Neither may read the parent's replies.
        for link in self._every_link():
            link.close()

    def _every_link(self) -> list[Link]:
        return [link for reference in self._links.copy() if (link := reference())]

    def _idle_here(self) -> list[Link]:
        """Return the idle links that this thread may use.

        Under gevent each thread has its own, because a gevent socket belongs to the thread that made it. Links from
        before gevent's patch are not used either, since they would block every greenlet.
        """
        owner = None if socket.socket.__module__ == "socket" else threading.get_native_id()
        try:
            return self._idle[owner]
        except KeyError:
            return self._idle.setdefault(owner, [])

    def send(self, request: Packed, replies: int, patience: float | None = None) -> list[Any]:
        """Send packed commands and return their replies. An error reply is returned in its place, not raised."""
        return self.read(self.write(request, patience), replies)

    def write(self, request: Packed, patience: float | None) -> Link:
        """Send packed commands without reading the replies. The link belongs to the caller until it is passed to
        `read`.
        """
        link = self.new_link(patience) if patience else self._idle_link()
        try:
            link.write(request)
        except BaseException as error:
            self._drop(link, broken=isinstance(error, BROKEN))
            raise
        return link

    def read(self, link: Link, replies: int) -> list[Any]:
        """Read the replies to a `write`, and put the link back in its pool."""
        try:
            answers = [link.read()] if replies == 1 else [link.read() for _ in range(replies)]
        except BaseException as error:
            self._drop(link, broken=isinstance(error, BROKEN))
            raise
        if link.retired:
            link.close()
        else:
            link.fresh_until = time.monotonic() + FRESH_FOR
            link.pool.append(link)
        return answers

    def _idle_link(self) -> Link:
        link = None
        try:
            link = self._idle_here().pop()
        except IndexError as error:
            pass_on_interrupt(error)
        # Finding out now that the server has hung up saves a write from an unknown outcome.
        if link and time.monotonic() > link.fresh_until and not link.is_sound():
            self._drop(link, broken=True)
            link = None
        return link or self.new_link()

    def _drop(self, link: Link, *, broken: bool) -> None:
        link.close()  # Otherwise its reply would go to the next caller.
        if broken:
            self.close()  # What broke it has probably broken the others, and trying each takes time.

    def new_link(self, patience: float | None = None) -> Link:
        link = Link(self._connect(patience or self._timeout), self._idle_here())
        link.retired = patience is not None  # Its timeout is too short for other calls.
        self._links.add(weakref.ref(link, self._links.discard))
        link.connect()
        return link

    def asend(self, request: Packed, replies: int, size: int, patience: float | None = None) -> Any:
        """The asyncio form of `send`. It returns an awaitable."""
        loop = asyncio.get_running_loop()
        if self._connect_async is None:
            return loop.run_in_executor(None, self.send, request, replies, patience)
        if (pool := self._loops.get(loop)) is None:
            for other in self._loops.copy():
                if other.is_closed():
                    self._loops.pop(other, None)
            pool = self._loops[loop] = LoopPool(self._connect_async, self._timeout)
        return pool.send(request, replies, size, patience or self._timeout)

    def retire(self) -> None:
        """Replace every connection once it is free, so that each logs in again."""
        for link in self._every_link():
            link.retired = True
        for pool in self._loops.copy().values():
            pool.retired_at = time.monotonic()
        self.close()

    def close(self) -> None:
        for idle in self._idle.copy().values():
            with suppress(IndexError):
                while True:  # One at a time, since other threads take from the same list.
                    idle.pop().close()
