"""Writes chunks to a namespace. Writing them all again, from the first, changes nothing."""

import time

from msgspec import structs

from treadle.engines.bounds import in_pieces, is_full
from treadle.engines.keyspace import MISSING
from treadle.engines.ops import run
from treadle.engines.protocol import Engine
from treadle.engines.transfer import ExportedJob, Transfer
from treadle.model.errors import MoveFailed
from treadle.moving.chunks import Chunk, Claims, Entries, Items, Jobs, Members, Paused, Pipe, Schedules, Steps
from treadle.structures.pipe import add_in_pieces


def unpack(chunk: Chunk, engine: Engine, transfer: Transfer) -> None:
    match chunk:
        case Jobs(jobs):
            _import_jobs(jobs, transfer)
        case Steps(key, steps):
            transfer.import_steps(key, steps)
        case Paused(queues):
            for queue in queues:
                run(engine.pause(queue, True))
        case Schedules(schedules):
            transfer.import_schedules(schedules)
        case Entries():
            _write_entries(chunk, engine)
        case Items():
            _push_items(chunk, engine, transfer)
        case Pipe(settings):
            run(engine.pipes.add(settings.ref, {}))
        case Members(settings, members):
            run(add_in_pieces(engine.pipes, settings.ref, members))
        case Claims(settings, claims):
            transfer.import_claims(settings.ref, claims)


def _import_jobs(jobs: list[ExportedJob], transfer: Transfer) -> None:
    """A job in a file may carry any number of steps, so those that fill a piece are written apart from their job."""
    apart = {job.key: job.steps for job in jobs if job.steps and is_full(list(map(len, job.steps.values())))}
    transfer.import_jobs([structs.replace(job, steps={}) if job.key in apart else job for job in jobs])
    for key, steps in apart.items():
        for piece in in_pieces(list(steps.items()), map(len, steps.values())):
            transfer.import_steps(key, dict(piece))


def _write_entries(chunk: Entries, engine: Engine) -> None:
    """No later count could tell a key that expired from one that was lost, so they are checked now."""
    keyspace, now = engine.keyspaces[chunk.space], _now()
    live = [(key, value, end) for key, value, end in chunk.entries if end is None or end > now]
    run(keyspace.write([(key, value, end and end - now) for key, value, end in live]))
    lifetimes = run(keyspace.lifetimes([key for key, _, _ in live]))
    for (key, _, end), left in zip(live, lifetimes, strict=True):
        if left == MISSING and (end is None or end > _now() + 1):
            raise MoveFailed(
                f"{engine.address} dropped the key {key!r}. Check its memory and eviction policy."
            )


def _push_items(chunk: Items, engine: Engine, transfer: Transfer) -> None:
    """A staged batch is staged again, since its items may have been pushed anew and are then two jobs each."""
    if chunk.staged and transfer.staged_items(chunk.queue):
        return
    items = [(item, float(priority)) for item, priority in chunk.items]
    run(engine.priority_queues.push(chunk.queue, items))
    if chunk.staged:
        run(engine.priority_queues.stage(chunk.queue, [item for item, _ in items]))


def _now() -> int:
    return time.time_ns() // 10**6
