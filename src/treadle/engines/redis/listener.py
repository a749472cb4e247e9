"""Wake-ups on Redis, by publish and subscribe."""

import time
from contextlib import closing

import redis

from treadle.engines.redis.link import Link
from treadle.engines.redis.node import pack
from treadle.engines.redis.topology import Topology
from treadle.engines.signals import Signals

_RECONNECT_AFTER = 0.25


def listen(topology: Topology, prefix: bytes, signals: Signals) -> None:
    while signals.wanted():
        try:
            if (node := topology.node_for(prefix)) is None:
                topology.discover()
                continue
            with closing(node.new_link()) as link:
                _relay(link, prefix, signals, sharded=topology.sharded)
        except (
            Exception
        ) as error:  # Wake-ups are only hints, and the caller's own next call reports the fault.
            if topology.sharded and not isinstance(error, redis.exceptions.NoPermissionError):
                topology.doubt()  # Only the shard that holds the namespace has its channels.
            time.sleep(_RECONNECT_AFTER)


def _relay(link: Link, prefix: bytes, signals: Signals, *, sharded: bool) -> None:
    work, finished = prefix + b"work", prefix + b"finished"
    link.write(pack((b"SSUBSCRIBE" if sharded else b"SUBSCRIBE", work, finished)))
    for _ in (work, finished):
        if isinstance(refusal := link.read(), Exception):
            raise refusal
    signals.work()  # Whatever happened before this point was missed.
    signals.finished(signals.awaited())
    while signals.wanted() and not link.retired:
        try:
            message = link.read()
        except redis.TimeoutError:
            link.write(pack((b"PING",)))
            message = link.read()  # A silent connection now fails.
        match message:
            case [b"sunsubscribe", *_] | Exception():
                raise redis.ConnectionError("The namespace has moved to another shard")
            case [_, channel, line] if channel == work:
                signals.work(line.decode())
            case [_, channel, key] if channel == finished:
                signals.finished([int(key)])
