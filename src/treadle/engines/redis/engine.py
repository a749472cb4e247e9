"""Jobs in Redis. Each method is one script from `lua/`; `lua/lib/keys.lua` has the key map."""

import secrets
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count, repeat, zip_longest
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import json, msgpack, structs

from treadle.engines.bounds import in_pieces
from treadle.engines.forks import reset_in_child
from treadle.engines.keys import consecutive, created_at, creation_times, from_groups, in_groups
from treadle.engines.keyspace import SPACES
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import (
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    SUMMARY_BYTES,
    Action,
    Claims,
    Condition,
    Detail,
    Details,
    Exchange,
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
    add_up,
)
from treadle.engines.redis import scripts
from treadle.engines.redis.blobs import INLINE_BYTES, Blobs, Staged
from treadle.engines.redis.clients import settings_of
from treadle.engines.redis.control import RedisFailures, RedisLanes
from treadle.engines.redis.keyspace import RedisKeyspace
from treadle.engines.redis.listener import Channels, listen
from treadle.engines.redis.migrations import migrate
from treadle.engines.redis.packing import Command
from treadle.engines.redis.pipes import RedisPipes
from treadle.engines.redis.prefixes import KeyPrefixes
from treadle.engines.redis.primitives import RedisCounters, RedisLocks, RedisLogs, RedisMaps
from treadle.engines.redis.priority_queues import RedisPriorityQueues
from treadle.engines.redis.server import check_server
from treadle.engines.redis.topology import Settings, topology_of
from treadle.engines.redis.wire import Wire
from treadle.engines.wakeups import Wakeups
from treadle.model.jobs import State

Sender: TypeAlias = tuple[bytes, Iterator[int]]


class _StoredDetails(Details, gc=False):
    """A job's details as Redis stores them, with the names and sizes of its blobs."""

    body_blob: str | None = None
    body_bytes: int = 0
    result_blob: str | None = None
    result_bytes: int = 0


_pack = msgpack.Encoder().encode
_decode_keys = json.Decoder(list[int]).decode
_unpack_details = msgpack.Decoder(_StoredDetails).decode


# The state of the jobs in each index. Pending jobs that have a lane are in an index of their own.
_STATE_OF = {state.encode(): state for state in State} | {b"laned": State.PENDING}


def _indexes(states: Sequence[State]) -> list[str]:
    return [index.decode() for index, state in _STATE_OF.items() if state in states]


def _without_value(step: SaveStep) -> SaveStep:
    """Return the step with an empty value. Lua's MessagePack has no binary type, so the value is sent apart."""
    return structs.replace(step, value="")


def _as_json_strings(keys: list[int]) -> bytes:
    """Encode keys as a JSON array of strings, which Lua can pass to Redis without formatting each number."""
    return b'["%b"]' % json.encode(keys)[1:-1].replace(b",", b'","')


def _lines_and_bodies(stored: list[bytes]) -> tuple[list[str], list[bytes]]:
    """Split stored bodies, each of which starts with its job's line. Jobs of one line share one string for it."""
    prefix = stored[0][: stored[0].index(b"\n") + 1]
    if min(stored).startswith(prefix) and max(stored).startswith(prefix):  # Then so do all the others.
        return [prefix[:-1].decode()] * len(stored), list(map(bytes.removeprefix, stored, repeat(prefix)))
    parts = list(chain.from_iterable(map(bytes.partition, stored, repeat(b"\n"))))
    names = {line: line.decode() for line in set(parts[::3])}
    return list(map(names.__getitem__, parts[::3])), parts[2::3]


def _step_value(staged: Staged) -> bytes:
    """Return a step's value as it is stored: "b" and the name of its blob, or "v" and the value itself."""
    (value,), blobs = staged
    return b"b" + blobs[1][0].encode() if blobs else b"v" + value


class RedisEngine(Engine):
    def __init__(self, location: object, namespace: str) -> None:
        """`location` is a URL or a redis-py client."""
        settings = Settings(location) if isinstance(location, str) else settings_of(location)
        self.wire = wire = Wire(topology_of(settings), settings.address, settings.timeout)
        self.address = wire.address
        self.shared = True
        self.file: Path | None = None
        self.namespace = namespace
        self.prefix = f"{{{namespace}}}:".encode()
        self.wakeups = Wakeups(self._listen)
        self.logs = RedisLogs(self.run_script)
        self.counters = RedisCounters(self.run_script)
        self.maps = RedisMaps(self.run_script)
        self.locks = RedisLocks(self.run_script)
        self.lanes, self.failures = RedisLanes(self.run_script), RedisFailures(self.run_script)
        self.keyspaces = {each: RedisKeyspace(wire, namespace, each) for each in SPACES}
        prefixes = KeyPrefixes(namespace, sharded=wire.topology.sharded)
        self.priority_queues = RedisPriorityQueues(wire, prefixes)
        self.pipes: RedisPipes = RedisPipes(wire, prefixes)
        keys = [b"meta", b"absent", *([b"work"] if wire.topology.sharded else [])]  # See lua/lib/keys.lua.
        self._keys = (b"%d" % len(keys), *(self.prefix + key for key in keys))
        wire.migrate = partial(migrate, wire, self._keys)
        self.blobs = Blobs(wire, self.prefix)
        self._allow_eviction = settings.allow_eviction
        self._checked = False
        # A server's databases share their channels, and a copy of a store has jobs with the same keys.
        self._results_channel = f"results:{settings.login['db']}"
        reset_in_child(self, RedisEngine._reset)

    def _reset(self) -> None:
        self._senders: list[Sender] = []
        self._inbox = f"inbox:{secrets.token_hex(8)}"

    def _listen(self, wakeups: Wakeups) -> None:
        names = Channels._make(
            self.prefix + name.encode() for name in ("work", "finished", self._results_channel, self._inbox)
        )
        listen(self.wire.topology, self.prefix, names, wakeups)

    def insert(self, jobs: NewJobs, condition: Condition | None = None) -> Op[Inserted]:
        if condition or not jobs.plain:
            return (yield from self._insert_groups(jobs, condition))
        return consecutive((yield from self._insert_plain(jobs.placements, jobs.bodies)), len(jobs.bodies))

    def insert_one(self, placement: Placement, body: bytes) -> Op[int]:
        if len(body) > INLINE_BYTES:
            return self._insert_plain([placement], [body])
        line = placement.line.encode()
        return self._once("jobs/insert_one", line, b"%b\n%b" % (line, body), b"%d" % -placement.priority)

    def _insert_groups(self, jobs: NewJobs, condition: Condition | None) -> Op[Inserted]:
        groups, described, stored = in_groups(jobs), [], list[bytes]()
        staging: list[Command] = []
        for group in groups:
            bodies, blobs = self.blobs.stage(group.bodies, staging)
            described.append((group.placement, len(bodies), blobs))
            stored += map(f"{group.placement.line}\n".encode().__add__, bodies)
        if isinstance(condition, SaveStep):
            stored.append(_step_value(self.blobs.stage([condition.value], staging)))
            condition = _without_value(condition)
        reply = yield from self._once(
            "jobs/insert", _pack(described) + _pack(condition), *stored, before=staging
        )
        return from_groups(groups, zip(reply[::2], reply[1::2], strict=True))

    def save_step(self, step: SaveStep) -> Op[None]:
        value = _step_value((yield from self.blobs.store([step.value])))
        yield from self._once("jobs/save_step", _pack(_without_value(step)), value)

    def send_step(self, step: SaveStep) -> Op[None]:
        staging: list[Command] = []
        value = _step_value(self.blobs.stage([step.value], staging))
        yield from self._once("jobs/send_step", _pack(_without_value(step)), value, before=staging)

    def add_output(self, output: NewOutput) -> Op[None]:
        return self.run_script("jobs/add_output", *structs.astuple(output), writes=True)

    def output(self, key: int, after: int) -> Op[list[OutputBlock]]:
        stored = yield from self.run_script("jobs/output", key, after, reply_bytes=MAX_BATCH_BYTES)
        parts = (block.partition(b" ") for block in stored)
        return [OutputBlock(int(position), data) for position, _, data in parts]

    def _insert_plain(self, placements: list[Placement], bodies: list[bytes]) -> Op[int]:
        """Store plain jobs with a shorter script, and return the first key."""
        first = placements[0]
        staging: list[Command] = []
        bodies, blobs = self.blobs.stage(bodies, staging)
        if placements.count(first) == len(placements):
            placements, stored = [first], map(f"{first.line}\n".encode().__add__, bodies)
        else:
            lines = [each.line.encode() for each in placements]
            stored = map(b"%b\n%b".__mod__, zip(lines, bodies, strict=True))
        header = [each.line for each in placements], [str(-each.priority) for each in placements], blobs
        return self._once("jobs/insert_plain", _pack(header), *stored, before=staging)

    def find(self, alias: str, otherwise: int | None) -> Op[int | None]:
        key = yield from self.run_script("jobs/find", alias, otherwise or "")
        return int(key) if key else None

    def find_all(self, aliases: Sequence[str]) -> Op[list[int | None]]:
        keys = yield from self.run_script("jobs/find_all", *aliases)
        return [int(key) if key else None for key in keys]

    def read(
        self, keys: Sequence[int], detail: Detail, *, watch: bool = False
    ) -> Op[tuple[int, list[Record]]]:
        with_bodies, whole_results = detail is Detail.FULL, detail is not Detail.SUMMARY
        handled, rows = yield from self.run_script("jobs/read", int(watch), int(detail), *keys)
        records, unread, sizes = [], {}, []
        for key, state, score, stored, packed, result, session, since in rows:
            line, _, body = stored.partition(b"\n")
            details = _unpack_details(packed) if packed else _StoredDetails()
            size = len(body) + len(result or b"") + details.body_bytes + details.result_bytes
            size += details.output_bytes or 0
            if not with_bodies:
                body = b""
            elif details.body_blob:
                (body,) = (yield from self.blobs.read([details.body_blob])).values()
            holder, claimed = (session.decode(), int(since)) if session else (None, None)
            priority, created = -int(float(score)), created_at(int(key), details)
            head = int(key), line.decode(), _STATE_OF[state], priority, created
            records.append(record := Record(*head, details, body, result, holder, claimed, size))
            if details.result_blob:
                unread[details.result_blob] = record
                sizes.append(details.result_bytes if whole_results else SUMMARY_BYTES)
        for names in in_pieces(list(unread), sizes):
            read = self.blobs.read(names) if whole_results else self.blobs.heads(names, SUMMARY_BYTES)
            for name, result in (yield from read).items():
                unread[name].result = result
        return handled, records

    def ended(self, keys: Sequence[int]) -> Op[list[int]]:
        return _decode_keys(
            b"[%b]" % (yield from self.run_script("jobs/ended", _as_json_strings(list(keys))))
        )

    def dependants(self, key: int, limit: int) -> Op[list[int]]:
        return self._edges_from(key, self.prefix + b"edges", limit)

    def unmet(self, key: int) -> Op[list[int]]:
        return self._edges_from(key, self.prefix + b"unmet", -1)

    def _edges_from(self, key: int, edges: bytes, limit: int) -> Op[list[int]]:
        """Return the keys that a job's edges lead to. An edge is a sorted set's member that joins two jobs' keys."""
        found = yield from self.wire.call(
            edges, ("ZRANGE", edges, f"({key}", f"({key}:", "BYLEX", "LIMIT", 0, limit)
        )
        return [int(edge[len(str(key)) :]) for edge in found]

    def steps(self, key: int, name: str | None = None) -> Op[dict[str, bytes | None]]:
        if name is None:
            names, values = yield from self.run_script("jobs/steps", key, MAX_BATCH_BYTES)
            inline = (value[1:] if value[:1] == b"v" else None for value in values)
            return dict(zip_longest(map(bytes.decode, names), inline))
        value = yield from self.wire.call(self.prefix, ("HGET", b"%bsteps:%d" % (self.prefix, key), name))
        if value and value[:1] == b"b":
            (blob,) = (yield from self.blobs.read([value[1:].decode()])).values()
            return {name: blob}
        return {name: value[1:]} if value else {}

    def schedules(
        self, name: str | None, due_only: bool, offset: int, limit: int
    ) -> Op[tuple[int, list[StoredSchedule]]]:
        now, rows = yield from self.run_script("jobs/schedules", name or "", int(due_only), offset, limit)
        return now, [StoredSchedule(name.decode(), text.decode(), due, job) for name, text, due, job in rows]

    def select(self, query: Query, offset: int, limit: int) -> Op[tuple[list[int], int]]:
        packed = _pack(structs.replace(query, states=_indexes(query.states)))
        keys: list[int] = []
        last: list[bytes] = []  # Each piece goes on from the last job, since jobs come and go in between.
        while True:
            piece = min(limit - len(keys), 2 * MAX_BATCH_JOBS)
            found, total, score = yield from self.run_script(
                "jobs/select", packed, 0 if last else offset, piece, *last
            )
            keys += map(int, found)
            if len(keys) >= limit or len(found) < piece:
                return keys, total
            last = [score, found[-1]]

    def tallies(self) -> Op[tuple[list[Tally], list[str]]]:
        rows, paused = yield from self.run_script("jobs/tallies", *_STATE_OF)
        tallies = add_up((line.decode(), _STATE_OF[index], jobs) for line, index, jobs in rows)
        return tallies, [queue.decode() for queue in paused]

    def count_tagged(self, tag: str) -> Op[dict[State, int]]:
        counts = yield from self.run_script("jobs/count_tagged", tag, *_STATE_OF)
        return {each.state: each.jobs for each in add_up(zip(repeat(""), _STATE_OF.values(), counts))}

    def change(
        self, action: Action, keys: Sequence[int], states: Sequence[State], note: str
    ) -> Op[tuple[int, int]]:
        while True:
            handled, changed, more = yield from self._once(
                "jobs/change", action, " ".join(_indexes(states)), note, *keys
            )
            while more:
                *_, more = yield from self._once("jobs/change", action, "", "")
            if handled or not keys:
                return handled, changed

    def pause(self, queue: str, paused: bool) -> Op[None]:
        return self.run_script("jobs/pause", queue, int(paused), writes=True)

    def exchange(self, request: Exchange, report: Report) -> Op[Reply]:
        done: list[int] = []
        results: list[bytes] = []
        lines, size = [], 0
        for line, group in report.completed.items():
            done += group.keys
            results += group.results
            lines.append((line, len(group.keys)))
            size += group.body_bytes
        size, blobs = size + sum(map(len, results)), None
        if size > INLINE_BYTES:
            results, blobs = yield from self.blobs.store(results)
        channels = self._inbox, self._results_channel
        header = _pack((request, report.settled, report.progress, lines, size, *channels, blobs))
        answer = yield from self.run_script(
            "workers/exchange", header, _as_json_strings(done), *results, resend=False
        )
        now, stale, more, throttled, due, tick, revoked, expired = answer[:8]
        keys, stored, detailed, has_listeners, cut, stop, awaited = answer[8:]
        reply = Reply(now, bool(stale), bool(more), bool(throttled), due, tick, revoked)
        reply.has_listeners, reply.awaited = bool(has_listeners), "yes" if awaited else "no"
        reply.cut, reply.stopped_after = bool(cut), stop and stop.decode()
        reply.expired = list(map(bytes.decode, expired))
        if keys:
            reply.claims = yield from self._claims(_decode_keys(b"[%b]" % keys), stored, detailed)
        return reply

    def _claims(self, keys: list[int], stored: list[bytes], detailed: list[bytes]) -> Op[Claims]:
        """Decode the jobs that an exchange has claimed, and read those bodies that are blobs."""
        claims = Claims(keys, *_lines_and_bodies(stored), created=creation_times(keys, {}))
        if not detailed:
            return claims
        # Jobs that were enqueued together often have the same details, which they can share.
        decoded = {packed: _unpack_details(packed) for packed in set(detailed[1::2])}
        details = dict(zip(map(int, detailed[::2]), map(decoded.__getitem__, detailed[1::2]), strict=True))
        claims.details |= details
        if not any(each.created or each.body_blob for each in decoded.values()):
            return claims
        claims.created = creation_times(keys, details)
        if large := {key: each.body_blob for key, each in details.items() if each.body_blob}:
            blobs = yield from self.blobs.read(list(large.values()))
            claims.bodies = [
                blobs[large[key]] if key in large else body
                for key, body in zip(keys, claims.bodies, strict=True)
            ]
        return claims

    def prune(self, retention: Retention) -> Op[bool]:
        return bool((yield from self.run_script("jobs/prune", _pack(retention))))

    def sessions(self) -> Op[list[Session]]:
        rows = yield from self.run_script("workers/list_sessions")
        return [
            Session(name.decode(), left, ends, holds, profile.decode())
            for name, left, ends, holds, profile in rows
        ]

    def renew(self, sessions: Sequence[str], lease: int) -> Op[None]:
        return self.run_script("workers/renew", lease, *sessions)

    def release(self, session: str, note: str, *, if_expired: bool) -> Op[bool]:
        return bool((yield from self.run_script("workers/release", session, note, int(if_expired))))

    def advance_clock(self, by: int) -> Op[None]:
        yield from self._once("jobs/advance_clock", by)
        for space in SPACES:
            yield from RedisKeyspace(self.wire, self.namespace, space).advance_clock(by)

    def close(self) -> None:
        self.wakeups.stop_lingering()
        self.wire.topology.close()

    def run_script(self, name: str, *args: Any, **how: Any) -> Op[Any]:
        """Run a script on the namespace. Before the engine's first one, check that the server is suitable."""
        script = scripts.load(name)
        call = self.wire.call(self.prefix, (b"EVALSHA", script.sha, *self._keys, *args), script=script, **how)
        return call if self._checked else self._after_check(call)

    def _after_check(self, call: Op[Any]) -> Op[Any]:
        yield from check_server(self.wire, self._keys[1], allow_eviction=self._allow_eviction)
        self._checked = True
        return (yield from call)

    def _once(self, name: str, *args: Any, before: Sequence[Command] = ()) -> Op[Any]:
        """Run a script whose write takes effect once, however often it is sent.

        The call carries a sender's name and that sender's next number, by which `lua/lib/once.lua` recognises a
        repeat. A sender has one call in flight at a time.
        """
        senders = self._senders  # If the process forks during this call, the child must not keep its sender.
        try:
            sender = senders.pop()
        except IndexError:
            sender = (secrets.token_hex(8).encode(), count(1))
        try:
            number = b"%d" % next(sender[1])
            return (yield from self.run_script(name, sender[0], number, *args, before=before, writes=True))
        finally:
            senders.append(sender)
