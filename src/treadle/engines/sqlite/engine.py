"""Jobs in SQLite. Each method is one procedure or query from `sql/`."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import apsw
from msgspec import Struct, json, structs

from treadle.engines.bounds import in_pieces
from treadle.engines.keys import Group, consecutive, created_at, creation_times, from_groups, in_groups
from treadle.engines.keyspace import SPACES
from treadle.engines.ops import Blocking, Op, Sleep
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    SUMMARY_BYTES,
    Action,
    Claims,
    Condition,
    ConditionFailed,
    Detail,
    Details,
    Exchange,
    Inserted,
    MissingParent,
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
    add_up,
)
from treadle.engines.sqlite import scripts
from treadle.engines.sqlite.batches import insert_call, plain_call, spans, split
from treadle.engines.sqlite.control import SQLiteFailures, SQLiteLanes
from treadle.engines.sqlite.database import Channel, Database, call, read
from treadle.engines.sqlite.keyspace import SQLiteKeyspace
from treadle.engines.sqlite.listing import read_page
from treadle.engines.sqlite.pipes import SQLitePipes
from treadle.engines.sqlite.primitives import SQLiteCounters, SQLiteLocks, SQLiteLogs, SQLiteMaps
from treadle.engines.sqlite.priority_queues import SQLitePriorityQueues
from treadle.engines.sqlite.space import shrink
from treadle.engines.sqlite.statements import Statements, as_json
from treadle.engines.sqlite.states import FROM_STORED, TO_STORED
from treadle.engines.sqlite.watcher import Watcher
from treadle.engines.wakeups import Wakeups
from treadle.model.errors import DuplicateJob
from treadle.model.jobs import State

_decode_inserted = json.Decoder(list[tuple[int, int]]).decode
_decode_reply = json.Decoder(Reply, strict=False).decode
_decode_claims = json.Decoder(
    tuple[list[int], list[int], list[int], dict[int, Details], dict[int, tuple[str, ...]]]
).decode


class _JobRow(Struct, array_like=True, gc=False):
    """A job as the query `fetch` gives it. Its body and result come separately, joined with the other jobs'."""

    key: int
    line: str
    state: int
    priority: int
    details: Details
    body_bytes: int
    result_bytes: int | None
    session: str | None
    claimed: int | None
    size: int

    def record(self, body: bytes, result: bytes) -> Record:
        head = self.key, self.line, FROM_STORED[self.state], self.priority, created_at(self.key, self.details)
        return Record(*head, self.details, body, result or None, self.session, self.claimed, self.size)


_decode_records = json.Decoder(list[_JobRow]).decode


class SQLiteEngine(Engine):
    def __init__(self, database: Database) -> None:
        self.database = database
        self.address = database.address
        self.shared, self.file = bool(database.path), database.path
        self._watcher = Watcher(database)
        self.wakeups = Wakeups(self._watcher.listen)
        primitives = Statements(database, "primitives_statements", durable=False, use=self.use)
        self.logs = SQLiteLogs(primitives)
        self.counters = SQLiteCounters(primitives)
        self.maps = SQLiteMaps(primitives)
        self.locks = SQLiteLocks(primitives)
        control = Statements(database, "control_statements", use=self.use)
        self.lanes, self.failures = SQLiteLanes(control), SQLiteFailures(control)
        self.keyspaces = {each: SQLiteKeyspace(database, each) for each in SPACES}
        self.priority_queues = SQLitePriorityQueues(database)
        self.pipes = SQLitePipes(database)
        self._queries = scripts.queries("reads", database.namespace)
        self._line_names: dict[int, str] = {}

    def insert(self, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
        if jobs.bodies:
            yield from self.database.check_room(sum(map(len, jobs.bodies)))
        if condition or not jobs.plain:
            return (yield from self._insert_groups(in_groups(jobs), condition))
        count = len(jobs.bodies)
        procedure, values = plain_call(self._allocate_keys(count), range(count), jobs.placements, jobs.bodies)
        inserted = yield self._write(procedure, values, query="inserted")
        return consecutive(_decode_inserted(inserted)[0][0], count)

    def insert_one(self, placement: Placement, body: bytes) -> Op[int]:
        yield from self.database.check_room(len(body))
        key: int = yield self._write("add_one", (placement.line, placement.priority, body), query="newest")
        return key

    def _allocate_keys(self, count: int) -> int | None:
        """Return the first of `count` new keys, or None to let the database choose them."""
        return None

    def _insert_groups(self, groups: list[Group], condition: Condition | None) -> Op[Inserted]:
        first_keys = [self._allocate_keys(len(group.bodies)) for group in groups]
        try:
            inserted = yield self._write(*insert_call(groups, first_keys, condition), query="inserted")
        except apsw.ConstraintError as refusal:
            match str(refusal).removeprefix("ConstraintError: ").partition(" "):
                case "DUPLICATE", _, alias:
                    raise DuplicateJob(alias) from None
                case "NOTFOUND", _, key:
                    raise MissingParent(int(key)) from None
            raise ConditionFailed from None
        return from_groups(groups, _decode_inserted(inserted))

    def save_step(self, step: SaveStep) -> Op[None]:
        try:
            yield self._write("save_step", (as_json(structs.replace(step, value=b"")), step.value))
        except apsw.ConstraintError:
            raise ConditionFailed from None

    def send_step(self, step: SaveStep) -> Op[None]:
        yield from self.database.check_room(len(step.value))
        yield from self.save_step(step)

    def add_output(self, output: NewOutput) -> Op[None]:
        try:
            yield self._write("add_output", structs.astuple(output))
        except apsw.ConstraintError:
            raise ConditionFailed from None

    def output(self, key: int, after: int) -> Op[list[OutputBlock]]:
        text, joined = yield self._read("output", key, after)
        sizes = dict(json.decode(text, type=list[tuple[int, int]]))
        return list(map(OutputBlock, sizes, split(joined, sizes.values())))

    def ended(self, keys: Sequence[int]) -> Op[list[int]]:
        return json.decode((yield self._read("ended", as_json(keys))), type=list[int])

    def find(self, alias: str, otherwise: int | None) -> Op[int | None]:
        key: int | None = yield self._read("find", alias, otherwise)
        return key

    def find_all(self, aliases: Sequence[str]) -> Op[list[int | None]]:
        return json.decode((yield self._read("find_all", as_json(aliases))), type=list[int | None])

    def read(
        self, keys: Sequence[int], detail: Detail, *, watch: bool = False
    ) -> Op[tuple[int, list[Record]]]:
        """Read one piece of jobs. `watch` needs no work here, since the watcher polls for every awaited job."""
        with_bodies = detail is Detail.FULL
        most = SUMMARY_BYTES if detail is Detail.SUMMARY else None  # How many bytes of each result to read.
        if len(keys) > 1:
            sizes = yield self._read("fetch_sizes", as_json(keys), with_bodies, most)
            keys = next(in_pieces(list(keys), json.decode(sizes, type=list[int])))
        text, joined_bodies, joined_results = yield self._read("fetch", as_json(keys), with_bodies, most)
        rows = _decode_records(text)
        bodies = split(joined_bodies, (row.body_bytes for row in rows))
        results = split(joined_results, (row.result_bytes or 0 for row in rows))
        return len(keys), list(map(_JobRow.record, rows, bodies, results))

    def dependants(self, key: int, limit: int) -> Op[list[int]]:
        return json.decode((yield self._read("dependants", key, limit)), type=list[int])

    def unmet(self, key: int) -> Op[list[int]]:
        return json.decode((yield self._read("unmet", key)), type=list[int])

    def steps(self, key: int, name: str | None = None) -> Op[dict[str, bytes | None]]:
        text, joined = yield self._read("steps", key, name)
        sizes = json.decode(text, type=dict[str, int | None])
        values = split(joined, (size or 0 for size in sizes.values()))
        return {step: value or None for step, value in zip(sizes, values, strict=True)}

    def schedules(
        self, name: str | None, due_only: bool, offset: int, limit: int
    ) -> Op[tuple[int, list[StoredSchedule]]]:
        now, rows = yield self._read("schedules", name, due_only, offset, limit)
        return now, json.decode(rows, type=list[StoredSchedule])

    def select(self, query: Query, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        return read_page(self._queries, self._ask, query, _codes(query.states), offset, limit)

    def tallies(self) -> Op[tuple[list[Tally], list[str]]]:
        rows, paused = yield self._read("tallies")
        tallies = add_up((line, FROM_STORED[state], jobs) for line, state, jobs in json.decode(rows))
        return tallies, json.decode(paused)

    def count_tagged(self, tag: str) -> Op[dict[State, int]]:
        sql = f"{self._queries['tag_counts']} {self._queries['count_tagged']}"
        rows = json.decode((yield self._ask(sql, {"tag": tag, "states": _codes(tuple(State))})))
        tallies = add_up(("", FROM_STORED[state], jobs) for state, jobs in rows)
        return {tally.state: tally.jobs for tally in tallies}

    def change(
        self, action: Action, keys: Sequence[int], states: Sequence[State], note: str
    ) -> Op[tuple[int, int]]:
        while True:
            handled, changed, more = yield self._write(
                "change", (action, as_json(keys), _codes(states), note), "changed"
            )
            while more:
                yield Sleep(0.002)  # This lets other writers, which poll for the lock, have a turn.
                *_, more = yield self._write("change", (action, "[]", "[]", ""), "changed")
            if handled != 0:
                return len(keys) if handled is None else handled, changed

    def release_space(self) -> Op[bool]:
        more: bool = yield Blocking(shrink, self.database)
        return more

    def pause(self, queue: str, paused: bool) -> Op[None]:
        yield self._write("pause", (queue, paused))

    def exchange(self, request: Exchange, report: Report) -> Op[Reply]:
        groups = report.completed.values()
        results = list(chain.from_iterable(group.results for group in groups))
        done = chain.from_iterable(group.keys for group in groups)
        completed = dict(zip(done, spans(results), strict=True))
        settled = [
            (
                each.key,
                TO_STORED[each.state],
                each.delay,
                each.history,
                each.unused_starts or (),
                each.history_at_claim,
                each.awaits,
                each.failure,
            )
            for each in report.settled
        ]
        values = (
            request.session,
            as_json(request),
            as_json(completed),
            b"".join(results),
            as_json(settled),
            as_json(report.progress),
        )
        query = (self._queries["exchanged"], request.session)
        text, claims, bodies = yield Blocking(
            self.use, self.database.relaxed, call, "exchange", values, *query
        )
        self.database.trim_wal()
        # One listener here is this worker, which knows what it has done.
        self._watcher.doorbells.ring(own=self.wakeups.listeners() > 1)
        reply = _decode_reply(text)
        keys, numbers, sizes, details, tags = _decode_claims(claims)
        if keys:
            names = self._line_names
            if unknown := set(numbers).difference(names):
                names |= json.decode((yield self._read("lines", as_json(unknown))), type=dict[int, str])
            lines, created = list(map(names.__getitem__, numbers)), creation_times(keys, details)
            reply.claims = Claims(keys, lines, split(bodies, sizes), created, details)
            reply.claims.add_tags(tags)
        return reply

    def prune(self, retention: Retention) -> Op[bool]:
        """Delete a piece of old jobs. A read first checks that there are any, because a read holds up no writer."""
        bounds = structs.astuple(retention)
        if not (yield self._read("past_retention", *bounds)):
            return False
        yield Blocking(self._call, self.database.relaxed, "prune", bounds)
        return bool((yield self._read("past_retention", *bounds)))

    def sessions(self) -> Op[list[Session]]:
        return json.decode((yield self._read("sessions")), type=list[Session])

    def renew(self, sessions: Sequence[str], lease: int) -> Op[None]:
        yield Blocking(self._call, self.database.relaxed, "renew", (as_json(sessions), lease))

    def release(self, session: str, note: str, *, if_expired: bool) -> Op[bool]:
        values = (session, note, if_expired)
        return not (yield Blocking(self._call, self.database.relaxed, "release_jobs", values, "replies"))

    def advance_clock(self, by: int) -> Op[None]:
        yield self._write("advance_clock", (by,))

    def close(self) -> None:
        self.wakeups.stop_lingering()
        self.database.close()

    def use(self, channel: Channel, action: Callable[..., Any], *args: Any) -> Any:
        """Run an action on a connection. `MemoryEngine` overrides this to store its inbox first."""
        return channel.use(action, *args)

    def _read(self, query: str, *values: Any) -> Blocking:
        return self._ask(self._queries[query], values)

    def _ask(self, sql: str, values: Sequence[Any] | dict[str, Any]) -> Blocking:
        return Blocking(self.use, self.database.reader, read, sql, values)

    def _write(self, procedure: str, values: Sequence[Any], query: str = "") -> Blocking:
        return Blocking(self._call, self.database.durable, procedure, values, query)

    def _call(self, channel: Channel, procedure: str, values: Sequence[Any], query: str = "") -> Any:
        """Call a procedure, wake the watchers, and return the row of the named `query` if one is given."""
        answer = self.use(channel, call, procedure, values, query and self._queries[query])
        self._watcher.doorbells.ring()
        self.database.trim_wal()
        return answer


def _codes(states: Sequence[State]) -> str:
    """Return the stored values of these states, as a JSON array."""
    return as_json([code for code, state in FROM_STORED.items() if state in states])
