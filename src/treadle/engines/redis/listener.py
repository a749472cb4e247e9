"""Wake-ups on Redis, by publish and subscribe."""

import time
from contextlib import suppress

import redis

from treadle.engines.redis.node import Connection, NotSent
from treadle.engines.redis.topology import Topology
from treadle.engines.signals import Signals

_PING_AFTER = 2.0
_RECONNECT_AFTER = 0.25


def listen(topology: Topology, prefix: bytes, signals: Signals) -> None:
    while signals.wanted():
        with suppress(NotSent, redis.RedisError, OSError):
            if (node := topology.node_for(prefix)) is None:
                topology.discover()
                continue
            connection = node.new_connection()
            try:
                return _relay(connection, prefix, signals)
            finally:
                connection.disconnect()
        time.sleep(_RECONNECT_AFTER)
    return None


def _relay(connection: Connection, prefix: bytes, signals: Signals) -> None:
    work, finished = prefix + b"work", prefix + b"finished"
    connection.send_command("SUBSCRIBE", work, finished, check_health=False)
    connection.read_response(True)
    connection.read_response(True)
    signals.work()  # whatever happened before this point was missed
    signals.finished(signals.awaited())
    while signals.wanted():
        if not connection.can_read(_PING_AFTER):
            connection.send_command("PING", check_health=False)  # a silent connection then fails the read
        _, channel, *message = connection.read_response(True)
        if channel == work:
            signals.work(message[0].decode())
        elif channel == finished:
            signals.finished([int(message[0])])
