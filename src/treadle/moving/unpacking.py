"""Writes crates to a namespace. Writing them all again, from the first, changes nothing."""

import time
from collections import defaultdict

from treadle.engines.freight import Freight
from treadle.engines.keyspace import MISSING
from treadle.engines.ops import run
from treadle.engines.protocol import Engine
from treadle.model.errors import MoveFailed
from treadle.moving.crates import Claims, Crate, Entries, Items, Jobs, Members, Paused, Pipe, Schedules


def unpack(crate: Crate, engine: Engine, freight: Freight) -> None:
    match crate:
        case Jobs(jobs):
            freight.restore_jobs(jobs)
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
            by_key = defaultdict(list)
            for key, member in members:
                by_key[key].append(member)
            run(engine.pipes.add(settings.ref, by_key))
        case Claims(settings, claims):
            freight.restore_claims(settings.ref, claims)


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
