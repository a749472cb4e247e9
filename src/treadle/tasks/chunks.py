"""Storing many jobs, in atomic chunks."""

from collections.abc import Iterable
from itertools import repeat
from operator import attrgetter
from typing import Any

from treadle.client.client import Client
from treadle.client.inserts import in_chunks, insert
from treadle.client.job import Job
from treadle.engines.ops import Op
from treadle.engines.records import NewJobs, Placement
from treadle.model.errors import TreadleError, how_many_stored
from treadle.tasks.sending import stamp_all


def store_chunk(client: Client, chunk: NewJobs) -> Op[list[Job[Any]]]:
    inserted = yield from insert(client.engine, chunk)
    return list(
        map(Job, repeat(client), inserted.keys, map(attrgetter("alias"), chunk.placements), inserted.new)
    )


def store_all(client: Client, calls: Iterable[tuple[Placement, bytes]]) -> Op[list[Job[Any]]]:
    if client.on_send is None:
        return (yield from _store_in_chunks(client, calls))
    with client.on_send() as send:
        return (yield from _store_in_chunks(client, stamp_all(send, calls)))


def _store_in_chunks(client: Client, calls: Iterable[tuple[Placement, bytes]]) -> Op[list[Job[Any]]]:
    jobs: list[Job[Any]] = []
    try:
        for chunk in in_chunks(calls):
            jobs += yield from store_chunk(client, chunk)
    except TreadleError as error:
        error.stored = len(jobs)
        raise
    except Exception as error:
        error.add_note(how_many_stored(len(jobs)))
        raise
    return jobs
