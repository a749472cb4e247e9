"""Wake-ups on Redis, by publish and subscribe."""

import time
from contextlib import closing, suppress

import redis

from treadle.engines.redis.link import BROKEN, Link, NotSent
from treadle.engines.redis.node import pack
from treadle.engines.redis.topology import Topology
from treadle.engines.signals import Signals

_RECONNECT_AFTER = 0.25


def listen(topology: Topology, prefix: bytes, signals: Signals) -> None:
    while signals.wanted():
        with suppress(NotSent, *BROKEN):
            if (node := topology.node_for(prefix)) is None:
                topology.discover()
                continue
            with closing(node.new_link()) as link:
                return _relay(link, prefix, signals, sharded=topology.sharded)
        if topology.sharded:
            topology.doubt()  # Only the shard that holds the namespace has its channels.
        time.sleep(_RECONNECT_AFTER)
    return None


def _relay(link: Link, prefix: bytes, signals: Signals, *, sharded: bool) -> None:
    work, finished = prefix + b"work", prefix + b"finished"
    link.socket.sendall(pack((b"SSUBSCRIBE" if sharded else b"SUBSCRIBE", work, finished)))
    for _ in (work, finished):
        if isinstance(refusal := link.read(), Exception):
            raise refusal
    signals.work()  # whatever happened before this point was missed
    signals.finished(signals.awaited())
    while signals.wanted():
        try:
            message = link.read()
        except TimeoutError:
            link.socket.sendall(pack((b"PING",)))
            message = link.read()  # a silent connection now fails
        match message:
            case [b"sunsubscribe", *_]:
                raise redis.ConnectionError("The namespace has moved to another shard")
            case [_, channel, line] if channel == work:
                signals.work(line.decode())
            case [_, channel, key] if channel == finished:
                signals.finished([int(key)])
