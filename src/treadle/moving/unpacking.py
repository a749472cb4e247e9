"""Writes crates to a namespace. Writing them all again, from the first, changes nothing."""

import time

from msgspec import structs

from treadle.engines.bounds import in_pieces, is_full
from treadle.engines.freight import Freight, MovedJob
from treadle.engines.keyspace import MISSING
from treadle.engines.ops import run
from treadle.engines.protocol import Engine
from treadle.model.errors import MoveFailed
from treadle.moving.crates import Claims, Crate, Entries, Items, Jobs, Members, Paused, Pipe, Schedules, Steps
from treadle.structures.pipe import add_in_pieces


def unpack(crate: Crate, engine: Engine, freight: Freight) -> None:
    match crate:
        case Jobs(jobs):
            _restore_jobs(jobs, freight)
        case Steps(key, steps):
            freight.restore_steps(key, steps)
        case Paused(queues):
            for queue in queues:
                run(engine.pause(queue, True))
        case Schedules(schedules):
            freight.restore_schedules(schedules)
        case Entries():
            _write_entries(crate, engine)
        case Items():
            _push_items(crate, engine, freight)
        case Pipe(settings):
            run(engine.pipes.add(settings.ref, {}))
        case Members(settings, members):
            run(add_in_pieces(engine.pipes, settings.ref, members))
        case Claims(settings, claims):
            freight.restore_claims(settings.ref, claims)


def _restore_jobs(jobs: list[MovedJob], freight: Freight) -> None:
    """A job in a file may carry any number of steps, so those that fill a piece are written apart from their job."""
    apart = {job.key: job.steps for job in jobs if job.steps and is_full(list(map(len, job.steps.values())))}
    freight.restore_jobs([structs.replace(job, steps={}) if job.key in apart else job for job in jobs])
    for key, steps in apart.items():
        for piece in in_pieces(list(steps.items()), map(len, steps.values())):
            freight.restore_steps(key, dict(piece))


def _write_entries(crate: Entries, engine: Engine) -> None:
    """No later count could tell a key that expired from one that was lost, so they are checked now."""
    keyspace, now = engine.keyspaces[crate.space], _now()
    live = [(key, value, end) for key, value, end in crate.entries if end is None or end > now]
    run(keyspace.write([(key, value, end and end - now) for key, value, end in live]))
    lifetimes = run(keyspace.lifetimes([key for key, _, _ in live]))
    for (key, _, end), left in zip(live, lifetimes, strict=True):
        if left == MISSING and (end is None or end > _now() + 1):
            raise MoveFailed(
                f"{engine.address} dropped the key {key!r}. Check its memory and eviction policy."
            )


def _push_items(crate: Items, engine: Engine, freight: Freight) -> None:
    """A staged batch is staged again, since its items may have been pushed anew and are then two jobs each."""
    if crate.staged and freight.staged_items(crate.queue):
        return
    items = [(item, float(priority)) for item, priority in crate.items]
    run(engine.priority_queues.push(crate.queue, items))
    if crate.staged:
        run(engine.priority_queues.stage(crate.queue, [item for item, _ in items]))


def _now() -> int:
    return time.time_ns() // 10**6
