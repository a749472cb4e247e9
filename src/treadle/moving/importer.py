"""Writes chunks to a namespace. Writing them all again, from the first, changes nothing."""

import time

from msgspec import structs

from treadle.client.reads import store_time
from treadle.engines import admin_of
from treadle.engines.bounds import in_pieces, is_full
from treadle.engines.keyspace import MISSING
from treadle.engines.ops import run
from treadle.engines.protocol import Engine
from treadle.engines.transfer import ExportedJob
from treadle.model.errors import MoveFailed
from treadle.moving.chunks import (
    Chunk,
    Claims,
    Entries,
    Items,
    Jobs,
    KeptNames,
    Members,
    Output,
    Paused,
    Pipe,
    Schedules,
    Steps,
)
from treadle.structures.pipe import add_in_pieces


class Importer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._transfer = admin_of(engine)
        self._latest_jobs: dict[int, ExportedJob] = {}

    def write(self, chunk: Chunk) -> None:
        match chunk:
            case Jobs(jobs):
                self._write_jobs(jobs)
            case Steps(key, steps):
                self._add_steps(key, steps)
            case Output(key, blocks):
                run(self._transfer.import_output(key, blocks))
            case KeptNames(names):
                run(self._transfer.import_kept_names(names))
            case Paused():
                self._pause(chunk)
            case Schedules(schedules):
                run(self._transfer.import_schedules(schedules))
            case Entries():
                _write_entries(chunk, self._engine)
            case Items():
                self._push_items(chunk)
            case Pipe(settings):
                run(self._engine.pipes.add(settings.ref, {}))
            case Members(settings, members):
                run(add_in_pieces(self._engine.pipes, settings.ref, members))
            case Claims(settings, claims):
                run(self._transfer.import_claims(settings.ref, claims))

    def _pause(self, paused: Paused) -> None:
        for queue in paused.queues:
            run(self._engine.pause(queue, True))
        now = run(store_time(self._engine))
        for lane, until in paused.lanes.items():
            run(self._engine.lanes.pause(lane, None if until is None else until - now))

    def _write_jobs(self, jobs: list[ExportedJob]) -> None:
        """Store the jobs. A job in a file may carry any number of steps, so many steps are added after their job."""
        self._latest_jobs = {job.key: job for job in jobs}
        later = {
            job.key: job.steps for job in jobs if job.steps and is_full(list(map(len, job.steps.values())))
        }
        run(
            self._transfer.import_jobs(
                [structs.replace(job, steps={}) if job.key in later else job for job in jobs]
            )
        )
        for key, steps in later.items():
            self._add_steps(key, steps)

    def _add_steps(self, key: int, steps: dict[str, bytes]) -> None:
        """Import a stored job again with more steps. Its body need not be sent a second time."""
        for piece in in_pieces(list(steps.items()), map(len, steps.values())):
            run(
                self._transfer.import_jobs(
                    [structs.replace(self._latest_jobs[key], body=b"", steps=dict(piece))]
                )
            )

    def _push_items(self, chunk: Items) -> None:
        """Push the items, and stage them again if they were staged.

        A staged item may also have been pushed anew. It must then become two jobs, so the two cannot be merged.
        """
        if chunk.staged and run(self._engine.priority_queues.stage(chunk.queue, [])):
            return
        items = [(item, float(priority)) for item, priority in chunk.items]
        run(self._engine.priority_queues.push(chunk.queue, items))
        if chunk.staged:
            run(self._engine.priority_queues.stage(chunk.queue, [item for item, _ in items]))


def _write_entries(chunk: Entries, engine: Engine) -> None:
    """Write the keys and check that they are there. A later count could not tell an expired key from a lost one."""
    keyspace, now = engine.keyspaces[chunk.space], _now()
    live = [(key, value, end) for key, value, end in chunk.entries if end is None or end > now]
    run(keyspace.write([(key, value, end and end - now) for key, value, end in live]))
    lifetimes = run(keyspace.lifetimes([key for key, _, _ in live]))
    for (key, _, end), left in zip(live, lifetimes, strict=True):
        if left == MISSING and (end is None or end > _now() + 1):
            raise MoveFailed(
                f"{engine.address} dropped the key {key!r}. Check its memory and eviction policy."
            )


def _now() -> int:
    return time.time_ns() // 10**6
