"""Stores new jobs through the engine's `insert`, and groups jobs into writes."""

from collections.abc import Iterable, Iterator
from typing import Any

from treadle.client.ids import id_of
from treadle.client.room import making_room
from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    GATHER,
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    Condition,
    Inserted,
    MissingParent,
    NewJobs,
    Placement,
    line_of,
    split_line,
)
from treadle.model.errors import JobNotFound


def insert(engine: Engine, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
    """Store the jobs in one write. If the store is full, delete its oldest completed jobs to make room.

    Raises JobNotFound if a job is to wait for one that is gone, since nobody can tell how that one ended.
    """
    if len(jobs.bodies) == 1 and jobs.plain and not condition:
        key = yield from making_room(engine, engine.insert_one, jobs.placements[0], jobs.bodies[0])
        return Inserted([key], [True])
    try:
        return (yield from making_room(engine, engine.insert, jobs, condition))
    except MissingParent as missing:
        error = JobNotFound(id_of(missing.key))
        if all(missing.key not in (each.caller, *each.after) for each in jobs.placements):
            error.add_note(
                "That job has completed and keeps its key through unique_for, but nothing can wait for it now."
            )
        raise error from None


def insert_one(engine: Engine, placement: Placement, body: bytes) -> Op[tuple[int, bool]]:
    """Do what `insert` does for one job, in fewer steps. Returns its key, and whether the job is new."""
    if placement.plain:
        return (yield from making_room(engine, engine.insert_one, placement, body)), True
    inserted = yield from insert(engine, NewJobs([placement], [body]))
    return inserted.keys[0], inserted.new[0]


def empty_job(beside: Placement, **options: Any) -> tuple[Placement, bytes]:
    """Return a job that does nothing, in the same queue as another, for others to wait for."""
    return Placement(line_of(split_line(beside.line)[0], GATHER), inherits_tags=False, **options), pack(
        ([], None, None)
    )


def together(calls: Iterable[tuple[Placement, bytes]]) -> NewJobs:
    """Collect pairs of a placement and a body for one write."""
    return NewJobs(*map(list, zip(*calls, strict=True)))


def in_chunks(calls: Iterable[tuple[Placement, bytes]]) -> Iterator[NewJobs]:
    """Group pairs of a placement and a body into writes of a bounded size."""
    chunk, jobs, size = NewJobs(), 0, 0
    for placement, body in calls:
        chunk.placements.append(placement)
        chunk.bodies.append(body)
        jobs, size = jobs + placement.work, size + len(body)
        if jobs >= MAX_BATCH_JOBS or size >= MAX_BATCH_BYTES:
            yield chunk
            chunk, jobs, size = NewJobs(), 0, 0
    if jobs:
        yield chunk
