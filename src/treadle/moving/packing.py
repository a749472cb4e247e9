"""Reads a namespace as crates, and counts what it holds. Nothing here writes to it."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import count

from msgspec import DecodeError, Raw, json, msgpack, structs

from treadle.engines.bounds import in_pieces
from treadle.engines.freight import Freight, MovedClaim, MovedJob, Outline
from treadle.engines.keyspace import FOREVER, MISSING, SPACES, Space
from treadle.engines.ops import run
from treadle.engines.priority_queues import Ranked
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_JOBS, MICRO, Details, Record
from treadle.model.jobs import Outcome, State
from treadle.moving.crates import (
    Claims,
    Counts,
    Crate,
    Entries,
    Items,
    Jobs,
    Members,
    Paused,
    Pipe,
    Schedules,
)
from treadle.policy.history import Entry
from treadle.structures.pipe_settings import PipeSettings

_DETAILS = len(structs.fields(Details))
_EDGE_BYTES = 500  # so that a crate's dependencies hold a store only briefly too
_SCHEDULES_AT_ONCE = 100
_CLAIMS_AT_ONCE = 20

_decode_success = msgpack.Decoder(tuple[float, float, Raw, Raw]).decode


class Packer:
    def __init__(self, engine: Engine, freight: Freight) -> None:
        self._engine = engine
        self._freight = freight

    def crates(self) -> Iterator[Crate]:
        """Jobs come first, since claims and schedules refer to them."""
        run(self._engine.tallies())  # at which memory:// stores its inbox
        yield from self._jobs()
        yield from self._all_but_jobs()

    def census(self) -> Counts:
        """Jobs are counted by the store's own tallies, so a fault in reading them cannot hide."""
        counts: Counts = Counter()
        for tally in run(self._engine.tallies())[0]:
            counts[f"{_at_rest(tally.state)} jobs"] += tally.jobs
        for crate in self._all_but_jobs():
            counts += crate.counts()
        return counts

    def _all_but_jobs(self) -> Iterator[Crate]:
        if paused := run(self._engine.tallies())[1]:
            yield Paused(sorted(paused))
        yield from self._schedules()
        for space in SPACES:
            yield from self._entries(space)
        for queue in sorted(run(self._engine.priority_queues.names())):
            yield from self._items(queue)
        for stored in sorted(run(self._engine.pipes.settings())):
            settings = json.decode(stored, type=PipeSettings)
            yield Pipe(settings)
            yield from self._members(settings)
            yield from self._claims(settings)

    def _jobs(self) -> Iterator[Jobs]:
        for page in self._freight.outlines():
            for piece in in_pieces(page, [each.size + _EDGE_BYTES * len(each.unmet) for each in page]):
                outlines = {each.key: each for each in piece}
                records = run(self._engine.fetch(list(outlines)))
                if records:
                    yield Jobs([self._job(record, outlines[record.key]) for record in records])

    def _job(self, record: Record, outline: Outline) -> MovedJob:
        job = MovedJob(
            *structs.astuple(record.details)[:_DETAILS],
            key=record.key,
            line=record.line,
            state=_at_rest(record.state),
            body=record.body,
            priority=record.priority,
            result=record.result,
            unmet=outline.unmet,
            heads=outline.heads,
            steps=run(self._engine.steps(record.key)) if outline.has_steps else {},
        )
        if record.state is State.PROCESSING:
            started = record.claimed and record.claimed / MICRO
            reason = "Worker lost: it had gone when the store was moved."
            job.history += Entry(Outcome.LOST, record.session or "", started, time.time(), reason).line()
        elif record.state is State.COMPLETED and job.finished is None:
            job.finished = _end_of(record)
        return job

    def _schedules(self) -> Iterator[Schedules]:
        for offset in count(0, _SCHEDULES_AT_ONCE):
            _, page = run(self._engine.schedules(None, False, offset, _SCHEDULES_AT_ONCE))
            if not page:
                return
            yield from map(Schedules, in_pieces(page, [len(each.text) for each in page]))

    def _entries(self, space: Space) -> Iterator[Entries]:
        keyspace = self._engine.keyspaces[space]
        position: str | None = ""
        while position is not None:
            page, position = run(keyspace.scan("", position, MAX_BATCH_JOBS))
            for keys in in_pieces(page, self._freight.value_sizes(space, page)):
                values, lifetimes = run(keyspace.read(keys)), run(keyspace.lifetimes(keys))
                now = time.time_ns() // 10**6
                entries = [
                    (key, value, None if left == FOREVER else now + left)
                    for key, value, left in zip(keys, values, lifetimes, strict=True)
                    if value is not None and left != MISSING
                ]
                for piece in in_pieces(entries, [len(value) for _, value, _ in entries]):
                    yield Entries(space, piece)

    def _items(self, queue: str) -> Iterator[Items]:
        """A staged batch that has passed its fence is jobs already."""
        staged = self._freight.staged_items(queue)
        if staged and staged[0] > self._freight.fence(f"queue {queue}")[0]:
            yield Items(queue, _spelt(staged[1]), staged=True)
        for page in self._freight.items(queue):
            for piece in in_pieces(page, [len(item) for item, _ in page]):
                yield Items(queue, _spelt(piece))

    def _members(self, settings: PipeSettings) -> Iterator[Members]:
        for page in self._freight.members(settings.ref, settings.head):
            own = [(key, member) for key, member in page if _belongs_to(settings, key)]
            for piece in in_pieces(own, [len(member) for _, member in own]):
                yield Members(settings, piece)

    def _claims(self, settings: PipeSettings) -> Iterator[Claims]:
        """A staged batch that has passed its fence gets its jobs here, as `unstage` would give them."""
        pipe, delivered = settings.ref, {}
        number, first_job = self._freight.fence(f"pipe {pipe.identity}")
        if (batch := self._freight.staged_ids(pipe)) and batch[0] <= number:
            delivered = dict(zip(batch[1], count(first_job)))
        claims, staged = run(self._engine.pipes.claims(pipe)), []
        for start in range(0, len(claims), _CLAIMS_AT_ONCE):
            piece = claims[start : start + _CLAIMS_AT_ONCE]
            claimed = run(self._engine.pipes.claimed(pipe, [claim.id for claim in piece]))
            moved = [
                MovedClaim(claim.id, claim.number, claim.job or delivered.get(claim.id), members)
                for claim, members in zip(piece, claimed, strict=True)
            ]
            staged += [claim for claim in moved if not claim.job]
            yield Claims(settings, [claim for claim in moved if claim.job])
        if staged:
            yield Claims(settings, staged)


def _at_rest(state: State) -> State:
    return State.PENDING if state is State.PROCESSING else state


def _end_of(completed: Record) -> int:
    try:
        return round(_decode_success(completed.result or b"")[1] * MICRO)
    except DecodeError:  # a damaged job moves too
        return completed.key


def _spelt(items: list[Ranked]) -> list[tuple[bytes, str]]:
    return [(item, repr(priority)) for item, priority in items]


def _belongs_to(settings: PipeSettings, key: str) -> bool:
    """Whatever its state: the pipe may have had others when the key was written."""
    state = key.rpartition(":state:")[2].partition(":")[0]
    return structs.replace(settings, collector=state).parse(key) is not None
