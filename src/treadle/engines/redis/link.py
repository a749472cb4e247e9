"""One blocking connection to a Redis server."""

import math
from typing import Any, TypeAlias

import redis

from treadle.engines.redis.packing import Packed
from treadle.model.interrupts import pass_on_interrupt

Connection: TypeAlias = Any  # redis-py's connections are mostly untyped

BROKEN = (redis.RedisError, OSError)
REFUSALS = (redis.ResponseError, redis.BusyLoadingError)


class NotSent(Exception):
    """Connecting failed, so the server has seen nothing. The cause says why."""


class Link:
    """A blocking connection that stays closed once it has been closed.

    redis-py would connect again by itself, and the caller would then wait for replies that have been lost.
    """

    def __init__(self, connection: Connection, pool: "list[Link]") -> None:
        self._connection = connection
        self.pool = pool  # The idle links that this one joins after each use.
        self.closed = False
        self.retired = False  # If so, it is closed after its current use.
        self.fresh_until = math.inf

    def connect(self) -> None:
        try:
            self._connection.connect()
        except BROKEN as error:
            raise NotSent from error

    def write(self, request: Packed) -> None:
        if self.closed:
            raise redis.ConnectionError("The connection was closed")
        try:
            self._connection.send_packed_command(request, False)
        except AttributeError as error:
            self._raise_if_closed(error)
            raise

    def read(self) -> Any:
        """Return the next reply. An error reply is returned, not raised. After a timeout, this can be called again."""
        try:
            return self._connection.read_response(True, disconnect_on_error=False)
        except REFUSALS as refusal:
            return refusal.with_traceback(None)
        except AttributeError as error:
            self._raise_if_closed(error)
            raise

    def _raise_if_closed(self, error: AttributeError) -> None:
        """redis-py can raise AttributeError if the link is closed during a call, as it is in a forked child."""
        if self.closed:
            raise redis.ConnectionError("The connection was closed") from error

    def is_sound(self) -> bool:
        """Whether this idle link still works. It does not if the server has hung up."""
        try:
            return not (self.closed or self._connection.can_read())
        except BROKEN as error:
            pass_on_interrupt(error)
            return False

    def close(self) -> None:
        """Close the link. In a forked child, this leaves the parent's connection open."""
        self.closed = self.retired = True
        self._connection.disconnect()
