"""Wake-ups on Redis, by publish and subscribe."""

import time
from contextlib import closing, suppress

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
                return _relay(link, prefix, signals)
        time.sleep(_RECONNECT_AFTER)
    return None


def _relay(link: Link, prefix: bytes, signals: Signals) -> None:
    work, finished = prefix + b"work", prefix + b"finished"
    link.socket.sendall(pack((b"SUBSCRIBE", work, finished)))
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
            case [_, channel, line] if channel == work:
                signals.work(line.decode())
            case [_, channel, key] if channel == finished:
                signals.finished([int(key)])
