"""Moving data out of Redis and into it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

from msgspec import convert, msgpack, structs

from treadle.engines.bounds import in_pieces, piece_by_piece
from treadle.engines.ops import run
from treadle.engines.pipes import PipeRef
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import Details, Query, StoredSchedule
from treadle.engines.redis import scripts
from treadle.engines.redis.blobs import Blobs
from treadle.engines.redis.commands import evaluate, for_each, query
from treadle.engines.redis.engine import RedisEngine
from treadle.engines.redis.node import Command
from treadle.engines.redis.prefixes import STAGED, KeyPrefixes
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedJob, JobSummary, MovedClaim

_DETAILS = [field.name for field in structs.fields(Details)] + ["heads"]
_STEPS_AT_ONCE = 500  # A step that is not a blob holds up to 2 KiB.


class RedisTransfer:
    def __init__(self, engine: RedisEngine, namespace: str) -> None:
        self._engine = engine
        self._wire = engine.wire
        self._prefixes = KeyPrefixes(namespace, sharded=engine.wire.topology.sharded)
        self._blobs = Blobs(engine.wire, engine.prefix)
        self._job_keys = (engine.prefix + b"meta", engine.prefix + b"absent")

    def is_absent(self) -> bool:
        return False

    def summaries(self) -> Iterator[list[JobSummary]]:
        for offset in count(0, JOBS_AT_ONCE):
            keys, _ = run(self._engine.select(Query(descending=False), offset, JOBS_AT_ONCE))
            if not keys:
                return
            pieces = run(
                piece_by_piece(
                    keys, lambda some: query(self._wire, "transfer/summaries", self._job_keys, *some)
                )
            )
            yield [
                JobSummary(key, size, unmet, heads and heads.decode(), bool(steps))
                for key, size, unmet, heads, steps in chain.from_iterable(pieces)
            ]

    def steps(self, key: int) -> Iterator[dict[str, bytes]]:
        steps, cursor = b"%bsteps:%d" % (self._engine.prefix, key), None
        while cursor != b"0":
            command = (b"HSCAN", steps, cursor or 0, b"COUNT", _STEPS_AT_ONCE)
            cursor, words = run(self._wire.call(steps, command))
            stored = dict(zip(map(bytes.decode, words[::2]), words[1::2], strict=True))
            blobs = {name: value[1:] for name, value in stored.items() if value.startswith(b"b")}
            commands = [(b"STRLEN", self._engine.prefix + b"blob:" + blob) for blob in blobs.values()]
            sizes = dict(zip(blobs, run(for_each(self._wire, commands)), strict=True))
            for names in in_pieces(
                list(stored), [sizes.get(name, len(value)) for name, value in stored.items()]
            ):
                found = run(self._blobs.read([blobs[name].decode() for name in names if name in blobs]))
                yield {
                    name: found[blobs[name].decode()] if name in blobs else stored[name][1:] for name in names
                }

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

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> None:
        staging: list[Command] = []
        rows, words = zip(*[self._stored(job, staging) for job in jobs], strict=True)
        self._restore("transfer/import_jobs", staging, msgpack.encode(rows), *chain(*words))

    def import_steps(self, key: int, steps: Mapping[str, bytes]) -> None:
        staging: list[Command] = []
        stored, _ = self._stored_steps(steps, staging)
        self._restore("transfer/import_steps", staging, key, *chain(*zip(steps, stored, strict=True)))

    def _restore(self, name: str, staging: list[Command], *args: Any) -> None:
        script = scripts.load(name)
        command: Command = (b"EVALSHA", script.sha, 2, *self._job_keys, *args)
        run(self._wire.call(self._engine.prefix, command, script=script, before=staging, writes=True))

    def _stored_steps(
        self, steps: Mapping[str, bytes], staging: list[Command]
    ) -> tuple[list[bytes], list[str]]:
        """Each step's value as it is stored, and the names of the blobs among them."""
        inline, staged = self._blobs.stage(list(steps.values()), staging)
        blobs = {position: name for position, (name, _) in (staged or {}).items()}
        stored = [
            b"b" + blobs[position].encode() if position in blobs else b"v" + value
            for position, value in enumerate(inline, 1)
        ]
        return stored, list(blobs.values())

    def _stored(self, job: ExportedJob, staging: list[Command]) -> tuple[tuple[Any, ...], list[bytes]]:
        """The job's row and its words, as `lua/transfer/import_jobs.lua` takes them."""
        details = {name: value for name in _DETAILS if (value := getattr(job, name)) not in (None, "")}
        (body, result), staged = self._blobs.stage([job.body, job.result or b""], staging)
        steps, names = self._stored_steps(job.steps, staging) if job.steps else ([], [])
        if steps:
            details["steps"] = True
        if names:
            details["step_blobs"] = True
        for position, (name, size) in (staged or {}).items():
            part = "body" if position == 1 else "result"
            details |= {f"{part}_blob": name, f"{part}_bytes": size}
            names.append(name)
        row = (job.key, job.line, job.state, job.priority, details, job.unmet, list(job.steps), names)
        return row, [f"{job.line}\n".encode() + body, result, *steps]

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> None:
        prefix, pack = self._engine.prefix, msgpack.encode
        commands: list[Command] = []
        for each in schedules:
            commands.append(
                (b"HSET", prefix + b"schedules", each.name, pack(each.text) + pack(each.last_job))
            )
            commands.append((b"ZADD", prefix + b"ticks", each.due, each.name))
        run(for_each(self._wire, commands, writes=True))

    def import_claims(self, pipe: PipeRef, claims: Sequence[MovedClaim]) -> None:
        prefix = self._prefixes.of(pipe.name.encode())
        keys = [prefix + f"treadle|{part}|{pipe.identity}".encode() for part in ("claims", "claimed")]
        words = chain(
            *[(each.id, each.number, each.job or 0, len(each.members), *each.members) for each in claims]
        )
        run(
            evaluate(
                self._wire,
                "transfer/import_claims",
                [*keys, prefix + STAGED],
                pipe.identity,
                *words,
                resend=True,
            )
        )

    def _staged(self, name: str, source: str) -> Any:
        return run(query(self._wire, "transfer/staged", [self._prefixes.of(name.encode()) + STAGED], source))
