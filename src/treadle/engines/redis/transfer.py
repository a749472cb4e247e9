"""Exports from Redis and imports into it, with the scripts in `lua/transfer/`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from msgspec import msgpack, structs

from treadle.engines.ops import Op
from treadle.engines.pipes import PipeRef
from treadle.engines.records import MAX_BATCH_JOBS, Details, Fence, OutputBlock, Query, StoredSchedule
from treadle.engines.redis.engine import RedisEngine
from treadle.engines.redis.packing import Command
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedClaim, ExportedJob, JobSummary, KeptName

_DETAILS = [field.name for field in structs.fields(Details)] + ["heads"]
# Lua packs two values one after the other. With this in front, they read as a MessagePack array.
_PAIR = b"\x92"


class RedisTransfer:
    def __init__(self, engine: RedisEngine) -> None:
        self._engine = engine
        self._wire = engine.wire

    def list_jobs(self, cursor: int | None) -> Op[tuple[list[JobSummary], int | None]]:
        offset = cursor or 0
        keys, _ = yield from self._engine.select(Query(descending=False), offset, JOBS_AT_ONCE)
        handled, rows = yield from self._engine.run_script("transfer/summaries", *keys)
        summaries = [
            JobSummary(key, size, unmet, heads and heads.decode(), bool(steps))
            for key, size, unmet, heads, steps in rows
        ]
        return summaries, offset + handled if keys else None

    def finished_since(self, time: int) -> Op[dict[int, int]]:
        """Read the list of finished jobs from its end. If the list grows meanwhile, some entries are read twice."""
        name, found, read = self._engine.prefix + b"finished", dict[int, int](), 0
        while entries := (
            yield from self._wire.call(
                name, (b"LRANGE", name, -read - 8 - min(read, MAX_BATCH_JOBS), -read - 1)
            )
        ):
            for entry in reversed(entries):
                finished, keys = msgpack.decode(_PAIR + entry)
                if finished < time:
                    return found
                for key in keys.split():
                    found.setdefault(int(key), int(finished))
            read += len(entries)
        return found

    def keys_behind(self, fence: Fence, count: int) -> Op[Sequence[int]]:
        fences = self._engine.prefix + b"fences"
        stored = yield from self._wire.call(fences, (b"HGET", fences, fence.source))
        passed, first = map(int, msgpack.decode(_PAIR + stored)) if stored else (0, 0)
        return range(first, first + count) if passed >= fence.number else ()

    def kept_names(self, cursor: str | None) -> Op[tuple[list[KeptName], str | None]]:
        keepers, ends = self._engine.prefix + b"kept_names", self._engine.prefix + b"kept_until"
        position, words = yield from self._wire.call(
            keepers, (b"HSCAN", keepers, cursor or 0, b"COUNT", JOBS_AT_ONCE)
        )
        names, keys = words[::2], words[1::2]
        times = (yield from self._wire.call(ends, (b"ZMSCORE", ends, *names))) if names else []
        page = [
            KeptName(name.decode(), int(key), int(float(until or 0)))
            for name, key, until in zip(names, keys, times, strict=True)
        ]
        return page, None if position == b"0" else position.decode()

    def import_kept_names(self, names: Sequence[KeptName]) -> Op[None]:
        return self._engine.run_script("transfer/import_kept_names", msgpack.encode(names), writes=True)

    def import_output(self, key: int, blocks: Sequence[OutputBlock]) -> Op[None]:
        name = b"%boutput:%d" % (self._engine.prefix, key)
        scored: list[int | bytes] = []
        for block in blocks:
            scored += block.position, b"%d %b" % (block.position, block.data)
        yield from self._wire.call(name, (b"ZADD", name, *scored), writes=True)

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> Op[None]:
        staging: list[Command] = []
        rows, words = zip(*[self._arguments_for(job, staging) for job in jobs], strict=True)
        arguments = (msgpack.encode(rows), *chain(*words))
        return self._engine.run_script("transfer/import_jobs", *arguments, before=staging, writes=True)

    def _arguments_for(self, job: ExportedJob, staging: list[Command]) -> tuple[tuple[Any, ...], list[bytes]]:
        """The job's row and values, as `import_jobs.lua` takes them. The writes of its blobs are added to `staging`."""
        details = {name: value for name in _DETAILS if (value := getattr(job, name)) not in (None, "")}
        values, staged = self._engine.blobs.stage([job.body, job.result or b"", *job.steps.values()], staging)
        body, result, steps, blobs = values[0], values[1], [b"v" + value for value in values[2:]], []
        for position, (name, size) in (staged or {}).items():
            blobs.append(name)
            if position > 2:
                steps[position - 3] = b"b" + name.encode()
            else:
                part = "body" if position == 1 else "result"
                details |= {f"{part}_blob": name, f"{part}_bytes": size}
        row = (job.key, job.line, job.state, job.priority, details, job.unmet, list(job.steps), blobs)
        return row, [f"{job.line}\n".encode() + body, result, *steps]

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> Op[None]:
        return self._engine.run_script("transfer/import_schedules", msgpack.encode(schedules), writes=True)

    def import_claims(self, pipe: PipeRef, claims: Sequence[ExportedClaim]) -> Op[None]:
        rows = [(each.id, each.number, each.job or 0, len(each.members), *each.members) for each in claims]
        return self._engine.pipes.on_claims("transfer/import_claims", pipe, [], *chain(*rows))
