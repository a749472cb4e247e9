"""Where a tracer sees an enqueue, of one job or of many, and adds headers to its jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from msgspec import Raw, msgpack

from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.inserts import insert
from treadle.engines.ops import Op
from treadle.engines.records import Condition, Group, Inserted, Placement
from treadle.model.limits import MAX_VALUE_BYTES

_split = msgpack.Decoder(tuple[Raw, Raw, dict[str, Raw] | None]).decode


class Send(Protocol):
    def headers_for(self, placement: Placement) -> Mapping[str, str]:
        """Called once for each job, before it is stored."""

    def stored_as(self, job_id: str) -> None:
        """Called when the enqueue returns one job."""


OnSend: TypeAlias = Callable[[], AbstractContextManager[Send]]


def stamp(send: Send, placement: Placement, body: bytes) -> bytes:
    """The body with the tracer's headers under its own. One with no room left for them goes as it is."""
    if not (headers := send.headers_for(placement)):
        return body
    args, kwargs, options = _split(body)
    own = msgpack.decode(options["headers"]) if options and "headers" in options else {}
    stamped = msgpack.encode((args, kwargs, {**(options or {}), "headers": {**headers, **own}}))
    return stamped if len(stamped) <= MAX_VALUE_BYTES else body


def stamp_all(send: Send, calls: Iterable[tuple[Placement, bytes]]) -> Iterator[tuple[Placement, bytes]]:
    return ((placement, stamp(send, placement, body)) for placement, body in calls)


def send_groups(
    client: Client, groups: Sequence[Group], condition: Condition | None = None
) -> Op[list[Inserted]]:
    """The engine's `insert`, as one enqueue in a tracer's eyes."""
    if client.on_send is None or not groups:
        return (yield from insert(client.engine, groups, condition))
    with client.on_send() as send:
        stamped = [
            Group(each.placement, [stamp(send, each.placement, body) for body in each.bodies])
            for each in groups
        ]
        inserted = yield from insert(client.engine, stamped, condition)
        send.stored_as(id_of(inserted[0].key, groups[0].placement.alias))
    return inserted
