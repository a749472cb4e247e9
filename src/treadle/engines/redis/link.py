"""A blocking connection. redis-py connects and logs in; going straight to its socket saves a tenth of a round trip."""

import math
from contextlib import suppress
from typing import Any, TypeAlias

import hiredis
import redis
from redis.connection import DefaultParser

Connection: TypeAlias = Any  # redis-py's connections are mostly untyped

BROKEN = (redis.RedisError, OSError)
_READ_BYTES = 2**17


class NotSent(Exception):
    """Connecting failed, so the server has seen nothing. The cause says why."""


class Link:
    def __init__(self, connection: Connection) -> None:
        try:
            connection.connect()
        except BROKEN as error:
            raise NotSent from error
        self.socket = connection._sock
        self.close = connection.disconnect
        self.fresh_until = math.inf
        self.unread = 0  # requests
        self._connection = connection
        self._reader = hiredis.Reader(redis.InvalidResponse, DefaultParser.parse_error)
        self._buffer: Any = bytearray(_READ_BYTES)

    def read(self) -> Any:
        """The next reply. An error is returned, not raised."""
        while (reply := self._reader.gets()) is False:
            if not (size := self.socket.recv_into(self._buffer)):
                raise redis.ConnectionError("Connection closed by server")
            self._reader.feed(self._buffer, 0, size)
        return reply

    def is_sound(self) -> bool:
        """False if the server has hung up on it while it was idle."""
        with suppress(*BROKEN):
            return not self._connection.can_read()
        return False
