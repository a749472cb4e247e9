"""Storing many jobs, in atomic chunks."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, Group, Placement
from treadle.model.errors import TreadleError, how_many_stored
from treadle.tasks.sending import stamp_all


def in_chunks(calls: Iterable[tuple[Placement, bytes]]) -> Iterator[list[Group]]:
    """Each job that a job waits for is as much work for the store as a job, and counts as one."""
    groups: list[Group] = []
    bodies: list[bytes] = []
    open_group, jobs, size, weight = None, 0, 0, 1
    for placement, body in calls:
        if placement is not open_group and placement != open_group:
            groups.append(Group(placement, bodies := []))
            open_group, weight = None if placement.single else placement, 1 + len(placement.after)
        bodies.append(body)
        jobs, size = jobs + weight, size + len(body)
        if jobs >= MAX_BATCH_JOBS or size >= MAX_BATCH_BYTES:
            yield groups
            groups, open_group, jobs, size = [], None, 0, 0
    if groups:
        yield groups


def store_chunk(client: Client, groups: list[Group]) -> Op[list[Job[Any]]]:
    jobs: list[Job[Any]] = []
    for group, first in zip(groups, (yield from client.engine.insert(groups)), strict=True):
        keys = range(first.key, first.key + len(group.bodies))
        jobs += map(Job, repeat(client), keys, repeat(group.placement.alias), repeat(first.created))
    return jobs


def store_all(client: Client, calls: Iterable[tuple[Placement, bytes]]) -> Op[list[Job[Any]]]:
    if client.on_send is None:
        return (yield from _store_in_chunks(client, calls))
    with client.on_send() as send:
        return (yield from _store_in_chunks(client, stamp_all(send, calls)))


def _store_in_chunks(client: Client, calls: Iterable[tuple[Placement, bytes]]) -> Op[list[Job[Any]]]:
    jobs: list[Job[Any]] = []
    try:
        for groups in in_chunks(calls):
            jobs += yield from store_chunk(client, groups)
    except TreadleError as error:
        error.stored = len(jobs)
        raise
    except Exception as error:
        error.add_note(how_many_stored(len(jobs)))
        raise
    return jobs
