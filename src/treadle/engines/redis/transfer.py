"""Exports from Redis and imports into it, with the scripts in `lua/transfer/`."""

from collections.abc import Sequence
from itertools import chain, count
from typing import Any

from msgspec import convert, msgpack, structs

from treadle.engines.ops import Op
from treadle.engines.pipes import PipeRef
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import MAX_BATCH_JOBS, Details, Query, StoredSchedule
from treadle.engines.redis import scripts
from treadle.engines.redis.blobs import Blobs
from treadle.engines.redis.commands import evaluate, query
from treadle.engines.redis.engine import RedisEngine
from treadle.engines.redis.node import Command
from treadle.engines.redis.prefixes import STAGED, KeyPrefixes
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedClaim, ExportedJob, JobSummary

_DETAILS = [field.name for field in structs.fields(Details)] + ["heads"]
_PAIR = (
    b"\x92"  # Lua packs two values one after the other. With this in front, they read as a MessagePack array.
)


class RedisTransfer:
    def __init__(self, engine: RedisEngine) -> None:
        self._engine = engine
        self._wire = engine.wire
        self._prefixes = KeyPrefixes(engine.namespace, sharded=engine.wire.topology.sharded)
        self._blobs = Blobs(engine.wire, engine.prefix)
        self._job_keys = (engine.prefix + b"meta", engine.prefix + b"absent")

    def list_jobs(self, cursor: int | None) -> Op[tuple[list[JobSummary], int | None]]:
        offset = cursor or 0
        keys, _ = yield from self._engine.select(Query(descending=False), offset, JOBS_AT_ONCE)
        handled, rows = yield from query(self._wire, "transfer/summaries", self._job_keys, *keys)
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

    def staged_items(self, queue: str) -> Op[list[Ranked]]:
        words, first_job = yield from self._staged(queue, f"queue {queue}")
        return [] if first_job else list(zip(words[::2], map(float, words[1::2]), strict=True))

    def staged_jobs(self, pipe: PipeRef) -> Op[dict[str, int]]:
        ids, first_job = yield from self._staged(pipe.name, f"pipe {pipe.identity}")
        return dict(zip(map(bytes.decode, ids), count(first_job))) if first_job else {}

    def _staged(self, name: str, source: str) -> Op[tuple[list[bytes], int | None]]:
        """The source's staged batch, and the key of its first job if the batch has passed its fence."""
        batches, fences = self._prefixes.of(name.encode()) + STAGED, self._engine.prefix + b"fences"
        staged = yield from query(self._wire, "transfer/staged", [batches], source)
        if not staged:
            return [], None
        fence = yield from self._wire.call(fences, (b"HGET", fences, source))
        passed, key = convert(msgpack.decode(_PAIR + fence), list[int], strict=False) if fence else (0, 0)
        return staged[1], key if passed >= staged[0] else None

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> Op[None]:
        staging: list[Command] = []
        rows, words = zip(*[self._arguments_for(job, staging) for job in jobs], strict=True)
        script = scripts.load("transfer/import_jobs")
        command: Command = (b"EVALSHA", script.sha, 2, *self._job_keys, msgpack.encode(rows), *chain(*words))
        return self._wire.call(self._engine.prefix, command, script=script, before=staging, writes=True)

    def _arguments_for(self, job: ExportedJob, staging: list[Command]) -> tuple[tuple[Any, ...], list[bytes]]:
        """The job's row and values, as `import_jobs.lua` takes them. The writes of its blobs are added to `staging`."""
        details = {name: value for name in _DETAILS if (value := getattr(job, name)) not in (None, "")}
        values, staged = self._blobs.stage([job.body, job.result or b"", *job.steps.values()], staging)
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
        rows = msgpack.encode(schedules)
        return evaluate(self._wire, "transfer/import_schedules", self._job_keys, rows, resend=True)

    def import_claims(self, pipe: PipeRef, claims: Sequence[ExportedClaim]) -> Op[None]:
        prefix = self._prefixes.of(pipe.name.encode())
        keys = [prefix + f"treadle|{part}|{pipe.identity}".encode() for part in ("claims", "claimed")]
        keys.append(prefix + STAGED)
        rows = [(each.id, each.number, each.job or 0, len(each.members), *each.members) for each in claims]
        return evaluate(self._wire, "transfer/import_claims", keys, pipe.identity, *chain(*rows), resend=True)
