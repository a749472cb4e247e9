"""Where a tracer sees an enqueue, of one job or of many, and adds headers to its jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol, TypeAlias

from msgspec import Raw, msgpack

from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.inserts import insert
from treadle.engines.ops import Op
from treadle.engines.records import Condition, Inserted, NewJobs, Placement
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


def send_jobs(client: Client, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
    """Store the jobs in one write, which a tracer sees as one enqueue."""
    if client.on_send is None or not jobs.bodies:
        return (yield from insert(client.engine, jobs, condition))
    with client.on_send() as send:
        stamped = list(map(partial(stamp, send), jobs.placements, jobs.bodies))
        inserted = yield from insert(client.engine, NewJobs(jobs.placements, stamped), condition)
        send.stored_as(id_of(inserted.keys[0], jobs.placements[0].alias))
    return inserted
