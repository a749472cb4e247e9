"""Jobs in PostgreSQL. Each method calls one function from `sql/`."""

import secrets
import time
from collections.abc import Sequence
from itertools import chain
from typing import Any

from msgspec import Struct, structs

from treadle.engines.forks import reset_in_child
from treadle.engines.keys import consecutive
from treadle.engines.keyspace import SPACES
from treadle.engines.ops import Op
from treadle.engines.postgres.arguments import as_json, blobs, columns, decoder_for, first_key, numbers, words
from treadle.engines.postgres.control import PostgresFailures, PostgresLanes
from treadle.engines.postgres.keyspace import PostgresKeyspace
from treadle.engines.postgres.listener import listen
from treadle.engines.postgres.pipes import PostgresPipes
from treadle.engines.postgres.primitives import PostgresCounters, PostgresLocks, PostgresLogs, PostgresMaps
from treadle.engines.postgres.priority_queues import PostgresPriorityQueues
from treadle.engines.postgres.schema import schema_of
from treadle.engines.postgres.settings import Settings
from treadle.engines.postgres.wire import Wire
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    SUMMARY_BYTES,
    Action,
    Claims,
    Condition,
    Demand,
    Detail,
    Details,
    Exchange,
    Fence,
    Gate,
    Inserted,
    NewJobs,
    NewOutput,
    OutputBlock,
    Placement,
    Query,
    Record,
    Reply,
    Report,
    Retention,
    SaveStep,
    Session,
    StoredSchedule,
    Tally,
    split_line,
)
from treadle.engines.wakeups import Wakeups
from treadle.model.jobs import State
from treadle.model.limits import MAX_VALUE_BYTES

_NO_GATE = Gate()
_WATCH_FOR = 60.0
_RESCAN_EVERY = 10.0
_ALSO_STORED_AS = {State.PENDING: "in_lane", State.COMPLETED: "retained"}


class _JobRow(Struct, array_like=True, gc=False):
    """A job as `read_jobs` gives it. Its body and result come separately."""

    key: int
    line: str
    state: State
    priority: int
    created: int
    session: str | None
    claimed: int | None
    size: int
    details: Details

    def record(self, body: bytes, result: bytes | None) -> Record:
        head = self.key, self.line, self.state, self.priority, self.created
        return Record(*head, self.details, body, result, self.session, self.claimed, self.size)


class _Claimed(Struct, array_like=True, gc=False):
    """What `reply_with_jobs` says of the claimed jobs in JSON."""

    details: dict[int, Details]
    tags: tuple[list[int], list[str]]  # a key and one of its tags at each position
    line_names: dict[int, str]

    def claims(self, packed: bytes, bodies: list[bytes]) -> Claims:
        keys, lines, created = columns(packed, len(bodies))
        fields: list[list[Any]] = [list(map(self.line_names.__getitem__, lines)), bodies, created]
        if (by_key := sorted(keys)) != keys:
            order = list(map({key: position for position, key in enumerate(by_key)}.__getitem__, keys))
            fields = [list(map(field.__getitem__, order)) for field in fields]
        claims = Claims(keys, fields[0], fields[1], fields[2], self.details)
        tags: dict[int, tuple[str, ...]] = {}
        for key, tag in zip(*self.tags, strict=True):
            tags[key] = (*tags[key], tag) if key in tags else (tag,)
        claims.add_tags(tags)
        return claims


_RECORDS = decoder_for(tuple[int, list[_JobRow]])
_SCHEDULES = decoder_for(tuple[int, list[StoredSchedule]])
_TALLIES = decoder_for(tuple[list[Tally], list[str]])
_COUNTS = decoder_for(dict[State, int])
_SESSIONS = decoder_for(list[Session])
_EXCHANGED = decoder_for(tuple[Reply, _Claimed | None])


class PostgresEngine(Engine):
    def __init__(self, url: str, namespace: str) -> None:
        self.wire = wire = Wire(Settings(url), schema_of(namespace))
        self.address, self.shared, self.file = wire.address, True, None
        self.wakeups = Wakeups(lambda wakeups: listen(wire, self._inbox, wakeups))
        self.keyspaces = {space: PostgresKeyspace(wire, space) for space in SPACES}
        self.priority_queues = PostgresPriorityQueues(wire)
        self.pipes = PostgresPipes(wire)
        self.logs = PostgresLogs(wire)
        self.counters = PostgresCounters(wire)
        self.maps = PostgresMaps(wire)
        self.locks = PostgresLocks(wire)
        self.lanes, self.failures = PostgresLanes(wire), PostgresFailures(wire)
        self._watch_again_at = self._rescan_at = 0.0
        self._pruned_until = 0
        reset_in_child(self, PostgresEngine._new_inbox)

    def _new_inbox(self) -> None:
        self._inbox = f"treadle_{secrets.token_hex(8)}"

    def insert(self, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
        placements, count = jobs.placements, len(jobs.bodies)
        if not condition and count and placements.count(only := placements[0]) == count and only.plain:
            plain = only.line, only.priority, blobs(jobs.bodies)
            first = yield from self.wire.write("insert_plain", *plain, decoder=first_key)
            return consecutive(first, count)
        blob = None
        if isinstance(condition, SaveStep):
            condition, blob = structs.replace(condition, value=b""), condition.value
        elif isinstance(condition, Fence):
            condition, blob = structs.replace(condition, source=""), condition.source.encode()
        described = as_json(placements), blobs(jobs.bodies), numbers(_run_ends(placements))
        (first, keys), _ = yield from self.wire.write("insert_jobs", *described, as_json(condition), blob)
        if first is None:
            return consecutive(keys[0], count, new=False)
        return Inserted(keys, [key == new_key for new_key, key in enumerate(keys, first)])

    def insert_one(self, placement: Placement, body: bytes) -> Op[int]:
        return self.wire.insert_one(*split_line(placement.line), placement.priority, body)

    def save_step(self, step: SaveStep) -> Op[None]:
        yield from self.wire.write("save_step", *structs.astuple(step))

    def send_step(self, step: SaveStep) -> Op[None]:
        return self.save_step(step)

    def add_output(self, output: NewOutput) -> Op[None]:
        yield from self.wire.write("add_output", *structs.astuple(output))

    def output(self, key: int, after: int) -> Op[list[OutputBlock]]:
        return list(map(OutputBlock, *(yield from self.wire.read("read_output", key, after))))

    def ended(self, keys: Sequence[int]) -> Op[list[int]]:
        (_, ended), _ = yield from self.wire.read("read_wakeups", numbers(keys))
        return list(ended)

    def find(self, alias: str, otherwise: int | None) -> Op[int | None]:
        key: int | None = (yield from self.wire.read("find", alias, otherwise))[0]
        return key

    def find_all(self, aliases: Sequence[str]) -> Op[list[int | None]]:
        return list((yield from self.wire.read("find_all", as_json(aliases)))[0])

    def read(
        self, keys: Sequence[int], detail: Detail, *, watch: bool = False
    ) -> Op[tuple[int, list[Record]]]:
        if watch and (now := time.monotonic()) > self._watch_again_at:
            yield from self.wire.write("watch", _WATCH_FOR)
            self._watch_again_at = now + _WATCH_FOR / 2
        result_bytes = SUMMARY_BYTES if detail is Detail.SUMMARY else 2 * MAX_VALUE_BYTES
        (handled, rows), found = yield from self.wire.read(
            "read_jobs", numbers(keys), detail is Detail.FULL, result_bytes, decoder=_RECORDS
        )
        return handled, list(map(_JobRow.record, rows, found[::2], found[1::2]))

    def dependants(self, key: int, limit: int) -> Op[list[int]]:
        return list((yield from self.wire.read("read_dependants", key, limit))[0])

    def unmet(self, key: int) -> Op[list[int]]:
        return list((yield from self.wire.read("read_unmet", key))[0])

    def steps(self, key: int, name: str | None = None) -> Op[dict[str, bytes | None]]:
        names, values = yield from self.wire.read("read_steps", key, name)
        return dict(zip(names, values, strict=True))

    def schedules(
        self, name: str | None, due_only: bool, offset: int, limit: int
    ) -> Op[tuple[int, list[StoredSchedule]]]:
        (now, found), _ = yield from self.wire.read(
            "read_schedules", name, due_only, offset, limit, decoder=_SCHEDULES
        )
        return now, found

    def select(self, query: Query, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        terms = words(query.states), query.queue, query.task, query.sort, query.descending, offset, limit
        (keys, total), _ = yield from (
            self.wire.read("select_tagged", query.tag, *terms)
            if query.tag
            else self.wire.read("select_jobs", *terms)
        )
        return keys, total

    def tallies(self) -> Op[tuple[list[Tally], list[str]]]:
        (tallies, paused), _ = yield from self.wire.read("read_tallies", decoder=_TALLIES)
        return tallies, paused

    def count_tagged(self, tag: str) -> Op[dict[State, int]]:
        return dict((yield from self.wire.read("count_tagged", tag, decoder=_COUNTS))[0])

    def change(
        self, action: Action, keys: Sequence[int], states: Sequence[State], note: str
    ) -> Op[tuple[int, int]]:
        stored = words([*states, *filter(None, map(_ALSO_STORED_AS.get, states))])
        while True:
            (handled, changed, more), _ = yield from self.wire.write(
                "change", action, numbers(keys), stored, note
            )
            while more:
                (*_, more), _ = yield from self.wire.write("change", action, numbers([]), stored, "")
            if handled or not keys:
                return handled, changed

    def pause(self, queue: str, paused: bool) -> Op[None]:
        yield from self.wire.write("pause", queue, paused)

    def exchange(self, request: Exchange, report: Report) -> Op[Reply]:
        groups = report.completed.values()
        keys = list(chain.from_iterable(group.keys for group in groups))
        results = list(chain.from_iterable(group.results for group in groups))
        (reply, claimed), found = yield from self.wire.write_without_receipt(
            "exchange",
            request.session,
            request.number,
            request.lease,
            _described(request.demand) if request.demand.jobs else None,
            None if request.holding is None else numbers(request.holding),
            request.profile,
            numbers(keys) if keys else None,
            blobs(results) if keys else None,
            as_json(report.settled) if report.settled else None,
            as_json(report.progress) if report.progress else None,
            request.offer_for,
            self._inbox,
            numbers(request.accepted),
            request.accepted_under,
            decoder=_EXCHANGED,
        )
        reply.claims = claimed.claims(found[0], found[1:]) if claimed else None
        return reply  # type: ignore[no-any-return]

    def prune(self, retention: Retention) -> Op[bool]:
        """Delete a piece of old jobs.

        It starts where the last piece ended, since an old snapshot keeps deleted rows in `endings`. A job can turn up
        before that point, so it starts from the beginning now and then, and whenever it finds nothing.
        """
        bounds = structs.astuple(retention)
        if time.monotonic() > self._rescan_at:
            self._pruned_until, self._rescan_at = 0, time.monotonic() + _RESCAN_EVERY
        for since in dict.fromkeys([self._pruned_until, 0]):
            if (yield from self.wire.read("needs_pruning", *bounds, since))[0]:
                self._pruned_until = (yield from self.wire.write("prune", *bounds, since))[0] or 0
                return bool((yield from self.wire.read("needs_pruning", *bounds, self._pruned_until))[0])
        return False

    def sessions(self) -> Op[list[Session]]:
        return list((yield from self.wire.read("read_sessions", decoder=_SESSIONS))[0])

    def renew(self, sessions: Sequence[str], lease: int) -> Op[None]:
        yield from self.wire.write("renew", as_json(sessions), lease)

    def release(self, session: str, note: str, *, if_expired: bool) -> Op[bool]:
        return bool((yield from self.wire.write("release", session, note, if_expired))[0])

    def advance_clock(self, by: int) -> Op[None]:
        yield from self.wire.write("advance_clock", by)

    def close(self) -> None:
        self.wakeups.stop_lingering()
        self.wire.close()


def _run_ends(placements: list[Placement]) -> list[int]:
    """Split an insert into runs within which no custom id or unique name repeats. Returns where each run ends."""
    ends, seen = [], set[str]()
    for position, placement in enumerate(placements):
        if placement.single:
            names = set(filter(None, (placement.alias, placement.unique)))  # Only a unique name holds a tab.
            if names & seen:
                ends.append(position)
                seen.clear()
            seen |= names
    return [*ends, len(placements)] if placements else []


def _described(demand: Demand) -> bytes:
    """Return a demand as the function `claim` takes it, with every task's gate under the task's name."""
    tasks = {task: demand.gates.get(task, _NO_GATE) for task in demand.tasks}
    return as_json(structs.asdict(demand) | {"tasks": tasks, "gates": None})
