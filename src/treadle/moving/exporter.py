"""Reads a namespace as chunks, and counts what it holds. Nothing here writes to it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count, islice
from typing import TypeVar

from msgspec import DecodeError, Raw, json, msgpack, structs

from treadle.client.reads import read_jobs
from treadle.engines import admin_of
from treadle.engines.bounds import in_pieces, is_full
from treadle.engines.keyspace import FOREVER, MISSING, SPACES, Space
from treadle.engines.ops import Op, run
from treadle.engines.priority_queues import Ranked
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, MICRO, Detail, Details, Fence, Record
from treadle.engines.transfer import ExportedClaim, ExportedJob, JobSummary
from treadle.model.errors import MoveFailed
from treadle.model.jobs import Outcome, State
from treadle.moving.chunks import (
    Chunk,
    Claims,
    Counts,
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
from treadle.policy.history import Entry
from treadle.structures.pipe_settings import PipeSettings
from treadle.structures.text import require_utf8

P = TypeVar("P")
C = TypeVar("C")

_DETAILS = len(structs.fields(Details))
# What each dependency adds to a job's size, so that a chunk with many is still quick to import.
_EDGE_BYTES = 500
_SCHEDULES_AT_ONCE = 100
_SETS_AT_ONCE = 500

_decode_success = msgpack.Decoder(tuple[float, float, Raw, Raw]).decode


class Exporter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._transfer = admin_of(engine)

    def chunks(self) -> Iterator[Chunk]:
        """Everything in the namespace. Jobs come first, since claims and schedules refer to them."""
        yield from self._jobs()
        yield from (KeptNames(names) for names in _pages(self._transfer.kept_names) if names)
        yield from self._all_but_jobs()

    def counts(self) -> Counts:
        """Count what the namespace holds. Jobs are counted by the store, so a job that `chunks` missed is noticed."""
        counts: Counts = Counter()
        for tally in run(self._engine.tallies())[0]:
            counts[f"{_exported_state(tally.state)} jobs"] += tally.jobs
        for chunk in self._all_but_jobs():
            counts += chunk.counts()
        return counts

    def _all_but_jobs(self) -> Iterator[Chunk]:
        queues, lanes = run(self._engine.tallies())[1], run(self._engine.lanes.paused())
        if queues or lanes:
            yield Paused(sorted(queues), dict(sorted(lanes.items())))
        yield from self._schedules()
        for space in SPACES:
            yield from self._entries(space)
        queues = sorted(run(self._engine.priority_queues.names()))
        for queue in require_utf8("The priority queue's name", queues, MoveFailed):
            yield from self._items(queue)
        for stored in sorted(run(self._engine.pipes.settings())):
            settings = json.decode(stored, type=PipeSettings)
            yield Pipe(settings)
            yield from self._members(settings)
            yield from self._claims(settings)

    def _jobs(self) -> Iterator[Jobs | Steps | Output]:
        for page in _pages(self._transfer.list_jobs):
            for piece in in_pieces(page, [each.size + _EDGE_BYTES * len(each.unmet) for each in page]):
                summaries = {each.key: each for each in piece}
                records = run(read_jobs(self._engine, list(summaries), Detail.FULL))
                jobs = (self._job(record, summaries[record.key]) for record in records)
                yield from self._with_steps(jobs, {each.key for each in piece if each.has_steps})
                for record in records:
                    if record.details.output_bytes:
                        yield from self._output(record.key)

    def _with_steps(self, jobs: Iterator[ExportedJob], stepped: set[int]) -> Iterator[Jobs | Steps]:
        """Group jobs into chunks, with the steps of those in `stepped`. Steps that do not fit follow their job."""
        chunk, sizes = Jobs([]), list[int]()
        for job in jobs:
            chunk.jobs.append(job)
            if job.key in stepped:
                pieces = self._steps(job.key)
                job.steps = next(pieces, {})
                sizes += map(len, job.steps.values())
                second = list(islice(pieces, 1))
                if second or is_full(sizes):
                    yield chunk
                    yield from (Steps(job.key, steps) for steps in chain(second, pieces))
                    chunk, sizes = Jobs([]), []
        if chunk.jobs:
            yield chunk

    def _steps(self, key: int) -> Iterator[dict[str, bytes]]:
        """A job's saved steps, in pieces."""
        piece, size = dict[str, bytes](), 0
        for name, value in run(self._engine.steps(key)).items():
            piece[name] = value or run(self._engine.steps(key, name)).get(name) or b""
            size += len(piece[name])
            if size >= MAX_BATCH_BYTES or len(piece) >= MAX_BATCH_JOBS:
                yield piece
                piece, size = {}, 0
        if piece:
            yield piece

    def _output(self, key: int) -> Iterator[Output]:
        position = 0
        while blocks := run(self._engine.output(key, position)):
            yield Output(key, blocks)
            position = blocks[-1].position

    def _job(self, record: Record, summary: JobSummary) -> ExportedJob:
        job = ExportedJob(
            *structs.astuple(record.details)[:_DETAILS],
            key=record.key,
            line=record.line,
            state=_exported_state(record.state),
            body=record.body,
            priority=record.priority,
            result=record.result,
            unmet=summary.unmet,
            heads=summary.heads,
        )
        # In the file, a job with no time of creation was created at the time that its key gives.
        job.created = None if record.created == record.key else record.created
        if record.state is State.PROCESSING:
            started = record.claimed and record.claimed / MICRO
            reason = "Worker lost: it had gone when the store was moved."
            job.history += Entry(Outcome.LOST, record.session or "", started, time.time(), reason).line()
        elif record.state is State.COMPLETED and job.finished is None:
            job.finished = _finish_time(record)
        return job

    def _schedules(self) -> Iterator[Schedules]:
        for offset in count(0, _SCHEDULES_AT_ONCE):
            _, page = run(self._engine.schedules(None, False, offset, _SCHEDULES_AT_ONCE))
            if not page:
                return
            yield from map(Schedules, in_pieces(page, [len(each.text) for each in page]))

    def _entries(self, space: Space) -> Iterator[Entries]:
        keyspace = self._engine.keyspaces[space]
        for keys in _pages(lambda position: keyspace.scan("", position or "", MAX_BATCH_JOBS)):
            require_utf8("The store's key", keys, MoveFailed)
            while keys:
                values = run(keyspace.read(keys))
                read, keys = keys[: len(values)], keys[len(values) :]
                lifetimes, now = run(keyspace.lifetimes(read)), time.time_ns() // 10**6
                entries = [
                    (key, value, None if left == FOREVER else now + left)
                    for key, value, left in zip(read, values, lifetimes, strict=True)
                    if value is not None and left != MISSING
                ]
                for piece in in_pieces(entries, [len(value) for _, value, _ in entries]):
                    yield Entries(space, piece)

    def _items(self, queue: str) -> Iterator[Items]:
        staged = run(self._engine.priority_queues.stage(queue, []))
        if staged and not run(self._transfer.keys_behind(Fence(f"queue {queue}", staged[0]), 1)):
            yield Items(queue, _with_text_priorities(staged[1]), staged=True)
        offset, last = 0, None
        while piece := run(self._engine.priority_queues.peek(queue, offset, MAX_BATCH_JOBS, False, last)):
            yield Items(queue, _with_text_priorities(piece))
            offset, last = offset + len(piece), piece[-1]

    def _members(self, settings: PipeSettings) -> Iterator[Members]:
        for keys in _pages(partial(self._engine.pipes.scan, settings.ref, settings.head)):
            own = [key for key in keys if _belongs_to(settings, key)]
            yield from self._members_of(settings, require_utf8("The pipe's key", own, MoveFailed))

    def _members_of(self, settings: PipeSettings, keys: list[str]) -> Iterator[Members]:
        cursor = None
        while some := keys[:_SETS_AT_ONCE]:
            found, cursor = run(
                self._engine.pipes.read(settings.ref, some, cursor, MAX_BATCH_JOBS, MAX_BATCH_BYTES)
            )
            pairs = [(key, member) for key, members in zip(some, found, strict=False) for member in members]
            for piece in in_pieces(pairs, [len(member) for _, member in pairs]):
                yield Members(settings, piece)
            keys = keys[len(found) if cursor is None else len(found) - 1 :]

    def _claims(self, settings: PipeSettings) -> Iterator[Claims]:
        """A pipe's claims. If its staged batch has become jobs, the batch's claims get those jobs' keys."""
        jobs, seen, staged = dict[str, int](), set[str](), list[ExportedClaim]()
        if batch := run(self._engine.pipes.stage(settings.ref, [])):
            fence = Fence(f"pipe {settings.ref.identity}", batch.number)
            keys = run(self._transfer.keys_behind(fence, len(batch.members)))
            jobs = dict(zip(batch.members, keys, strict=False))
        for page in _pages(partial(self._engine.pipes.claims, settings.ref, with_members=True)):
            claims = [
                ExportedClaim(each.id, each.number, each.job or jobs.get(each.id), list(each.members))
                for each in page
                if each.id not in seen
            ]
            seen.update(claim.id for claim in claims)
            staged += [claim for claim in claims if not claim.job]
            for piece in in_pieces(claims, [sum(map(len, claim.members)) for claim in claims]):
                yield Claims(settings, [claim for claim in piece if claim.job])
        if staged:
            yield Claims(settings, staged)


def _pages(read: Callable[[C | None], Op[tuple[P, C | None]]]) -> Iterator[P]:
    """Each page of a listing that takes a cursor and gives the next one."""
    page, cursor = run(read(None))
    yield page
    while cursor is not None:
        page, cursor = run(read(cursor))
        yield page


def _exported_state(state: State) -> State:
    return State.PENDING if state is State.PROCESSING else state


def _finish_time(completed: Record) -> int:
    try:
        return round(_decode_success(completed.result or b"")[1] * MICRO)
    except DecodeError:  # A damaged job is exported too, and its retention starts now.
        return time.time_ns() // 1000


def _with_text_priorities(items: list[Ranked]) -> list[tuple[bytes, str]]:
    return [(item, repr(priority)) for item, priority in items]


def _belongs_to(settings: PipeSettings, key: str) -> bool:
    """Whether the key is one of the pipe's. Any state counts, since the pipe may once have had other states."""
    state = key.rpartition(":state:")[2].partition(":")[0]
    return structs.replace(settings, collector=state).parse(key) is not None
