"""Wake-ups on Redis, by publish and subscribe."""

import time
from contextlib import closing
from typing import NamedTuple

import redis
from msgspec import msgpack

from treadle.engines.keys import creation_times
from treadle.engines.records import Claims, Details, Handover
from treadle.engines.redis.link import Link
from treadle.engines.redis.packing import pack
from treadle.engines.redis.topology import Topology
from treadle.engines.wakeups import Wakeups

_RECONNECT_AFTER = 0.25
_unpack_details = msgpack.Decoder(Details).decode


class Channels(NamedTuple):
    """The channels that a process subscribes to, and what each message on them holds."""

    work: bytes  # a line that has jobs
    finished: bytes  # the key of a job that has ended
    results: bytes  # the key of a job that has completed, a space, and its small result
    inbox: bytes  # a job that is handed over to one of this process's workers


def listen(topology: Topology, prefix: bytes, channels: Channels, wakeups: Wakeups) -> None:
    """Pass the namespace's wake-ups on to `wakeups` for as long as they are wanted, reconnecting after any failure."""
    while wakeups.wanted():
        try:
            if (node := topology.node_for(prefix)) is None:
                topology.discover()
                continue
            with closing(node.new_link()) as link:
                _relay(link, channels, wakeups, sharded=topology.sharded)
        except Exception as error:  # Wake-ups may be lost, and the caller's next call reports the fault.
            if topology.sharded and not isinstance(error, redis.exceptions.NoPermissionError):
                topology.invalidate()  # Only the shard that holds the namespace has its channels.
            time.sleep(_RECONNECT_AFTER)


def _relay(link: Link, channels: Channels, wakeups: Wakeups, *, sharded: bool) -> None:
    link.write(pack((b"SSUBSCRIBE" if sharded else b"SUBSCRIBE", *channels)))
    for _ in channels:
        if isinstance(refusal := link.read(), Exception):
            raise refusal
    wakeups.work()  # Anything before the subscription was missed, so everybody must look again.
    wakeups.finished(wakeups.awaited())
    while wakeups.wanted() and not link.retired:
        try:
            message = link.read()
        except redis.TimeoutError:
            link.write(pack((b"PING",)))
            message = link.read()  # If the ping gets no answer either, this raises.
        match message:
            case [b"sunsubscribe", *_] | Exception():
                raise redis.ConnectionError("The namespace has moved to another shard")
            case [_, channel, text] if channel == channels.inbox:
                wakeups.hand_over(_handover_from(text))
            case [_, channel, line] if channel == channels.work:
                wakeups.work(line.decode())
            # A migration sends words on this channel, to stop the listeners of an older release.
            case [_, channel, key] if channel == channels.finished and key.isdigit():
                wakeups.finished([int(key)])
            case [_, channel, text] if channel == channels.results:
                key, _, result = text.partition(b" ")
                wakeups.finished([int(key)], result)


def _handover_from(message: bytes) -> Handover:
    session, offer, key, time_sent, size, rest = message.split(b"\n", 5)
    keys, packed = [int(key)], rest[: int(size)]
    line, _, body = rest[len(packed) :].partition(b"\n")
    details = {keys[0]: _unpack_details(packed)} if packed else {}
    claims = Claims(keys, [line.decode()], [body], creation_times(keys, details), details)
    return Handover(session.decode(), int(offer), int(time_sent), claims)
