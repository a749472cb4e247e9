"""Moving data out of Redis and into it."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Any

from msgspec import convert, msgpack, structs

from treadle.engines.freight import JOBS_AT_ONCE, MovedClaim, MovedJob, Outline
from treadle.engines.keyspace import Space
from treadle.engines.ops import run
from treadle.engines.pipes import PipeRef
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import Details, Query, StoredSchedule
from treadle.engines.redis import scripts
from treadle.engines.redis.blobs import Blobs
from treadle.engines.redis.commands import MAX_STRIDE, evaluate, for_each, scan_command
from treadle.engines.redis.engine import RedisEngine
from treadle.engines.redis.homes import STAGED, Homes
from treadle.engines.redis.node import Command

_DETAILS = [field.name for field in structs.fields(Details)] + ["heads"]
_ITEMS_AT_ONCE = 250
_SETS_AT_ONCE = 50


class RedisFreight:
    def __init__(self, engine: RedisEngine, namespace: str) -> None:
        self._engine = engine
        self._namespace = namespace
        self._wire = engine.wire
        self._homes = Homes(namespace, sharded=engine.wire.topology.sharded)
        self._blobs = Blobs(engine.wire, engine.prefix)
        self._job_keys = (engine.prefix + b"meta", engine.prefix + b"absent")

    def is_absent(self) -> bool:
        return False

    def outlines(self) -> Iterator[list[Outline]]:
        for offset in count(0, JOBS_AT_ONCE):
            keys, _ = run(self._engine.select(Query(descending=False), offset, JOBS_AT_ONCE))
            if not keys:
                return
            rows = self._read("outline", self._job_keys, *keys)
            yield [
                Outline(key, size, unmet, heads and heads.decode(), bool(steps))
                for key, size, unmet, heads, steps in rows
            ]

    def value_sizes(self, space: Space, keys: Sequence[str]) -> list[int]:
        names = [f"{{}}{self._namespace}/{space}/{key}".encode() for key in keys]
        return run(for_each(self._wire, [(b"STRLEN", name) for name in names]))

    def items(self, queue: str) -> Iterator[list[Ranked]]:
        for offset in count(0, _ITEMS_AT_ONCE):
            if not (page := run(self._engine.priority_queues.peek(queue, offset, _ITEMS_AT_ONCE, False))):
                return
            yield page

    def members(self, pipe: PipeRef, prefix: str) -> Iterator[list[tuple[str, bytes]]]:
        home = self._homes.of(pipe.name.encode())
        start, cursor = home + prefix.encode(), None
        while cursor != b"0":
            command = (*scan_command(start, int(cursor or 0), MAX_STRIDE), b"TYPE", b"set")
            cursor, names = run(self._wire.call(start, command))
            for first in range(0, len(names), _SETS_AT_ONCE):
                for page in self._members_of(names[first : first + _SETS_AT_ONCE]):
                    yield [(name[len(home) :].decode(errors="replace"), member) for name, member in page]

    def _members_of(self, names: list[bytes]) -> Iterator[list[tuple[bytes, bytes]]]:
        cursors = dict.fromkeys(names, b"0")
        while cursors:
            commands = [(b"SSCAN", *each, b"COUNT", _ITEMS_AT_ONCE) for each in cursors.items()]
            replies = dict(zip(cursors, run(for_each(self._wire, commands)), strict=True))
            yield [(name, member) for name, (_, members) in replies.items() for member in members]
            cursors = {name: cursor for name, (cursor, _) in replies.items() if cursor != b"0"}

    def staged_items(self, queue: str) -> tuple[int, list[Ranked]] | None:
        staged = self._staged(queue, f"queue {queue}")
        return staged and (staged[0], list(zip(staged[1][::2], map(float, staged[1][1::2]), strict=True)))

    def staged_ids(self, pipe: PipeRef) -> tuple[int, list[str]] | None:
        staged = self._staged(pipe.name, f"pipe {pipe.identity}")
        return staged and (staged[0], [id.decode() for id in staged[1]])

    def fence(self, source: str) -> tuple[int, int]:
        fences = self._engine.prefix + b"fences"
        stored = run(self._wire.call(fences, (b"HGET", fences, source)))
        pair = msgpack.decode(b"\x92" + stored) if stored else (0, 0)  # two values in a row, read as an array
        return convert(pair, tuple[int, int], strict=False)

    def restore_jobs(self, jobs: Sequence[MovedJob]) -> None:
        staging: list[Command] = []
        rows, words = zip(*[self._stored(job, staging) for job in jobs], strict=True)
        script = scripts.load("restore")
        command: Command = (b"EVALSHA", script.sha, 2, *self._job_keys, msgpack.encode(rows), *chain(*words))
        run(self._wire.call(self._engine.prefix, command, script=script, before=staging, writes=True))

    def _stored(self, job: MovedJob, staging: list[Command]) -> tuple[tuple[Any, ...], list[bytes]]:
        """The job's row and its words, as `restore.lua` takes them."""
        details = {name: value for name in _DETAILS if (value := getattr(job, name)) not in (None, "")}
        (body, result, *steps), staged = self._blobs.stage(
            [job.body, job.result or b"", *job.steps.values()], staging
        )
        blobs = staged or {}
        steps = [b"v" + value for value in steps]
        for position, (name, size) in blobs.items():
            if position <= 2:
                part = "body" if position == 1 else "result"
                details |= {f"{part}_blob": name, f"{part}_bytes": size}
            else:
                steps[position - 3], details["step_blobs"] = b"b" + name.encode(), True
        if steps:
            details["steps"] = True
        names = [name for name, _ in blobs.values()]
        row = (job.key, job.line, job.state, job.priority, details, job.unmet, list(job.steps), names)
        return row, [f"{job.line}\n".encode() + body, result, *steps]

    def restore_schedules(self, schedules: Sequence[StoredSchedule]) -> None:
        prefix, pack = self._engine.prefix, msgpack.encode
        commands: list[Command] = []
        for each in schedules:
            commands.append(
                (b"HSET", prefix + b"schedules", each.name, pack(each.text) + pack(each.last_job))
            )
            commands.append((b"ZADD", prefix + b"ticks", each.due, each.name))
        run(for_each(self._wire, commands, writes=True))

    def restore_claims(self, pipe: PipeRef, claims: Sequence[MovedClaim]) -> None:
        home = self._homes.of(pipe.name.encode())
        keys = [home + f"treadle|{part}|{pipe.identity}".encode() for part in ("claims", "claimed")]
        words = chain(
            *[(each.id, each.number, each.job or 0, len(each.members), *each.members) for each in claims]
        )
        run(evaluate(self._wire, "pipe_restore", [*keys, home + STAGED], pipe.identity, *words, resend=True))

    def _staged(self, name: str, source: str) -> Any:
        return self._read("staged", [self._homes.of(name.encode()) + STAGED], source)

    def _read(self, name: str, keys: Sequence[bytes], *args: Any) -> Any:
        script = scripts.load(name)
        return run(self._wire.call(keys[0], (b"EVALSHA", script.sha, len(keys), *keys, *args), script=script))
