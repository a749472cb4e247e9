"""Moving data out of SQLite and into it, with `sql/export.sql` and `sql/import.sql`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import apsw
from msgspec import json, structs

from treadle.engines.bounds import is_full
from treadle.engines.pipes import PipeRef
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import MAX_BATCH_JOBS, StoredSchedule
from treadle.engines.sqlite.batches import spans
from treadle.engines.sqlite.bounds import BoundedStatements, unjoin
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.engines.sqlite.memory import MemoryEngine
from treadle.engines.sqlite.migrations import MIGRATIONS, missing_migrations, read_schema
from treadle.engines.sqlite.statements import Statements, as_json, to_hex
from treadle.engines.sqlite.states import TO_STORED, StoredState
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedJob, JobSummary, MovedClaim
from treadle.model.jobs import State

_COLUMNS = ("key", "line", "state", "priority", "finished", "body", "result")
_DETAILS = [field.name for field in structs.fields(ExportedJob) if field.name not in _COLUMNS]
_UNSET: tuple[object, ...] = (None, "", [], {})

_decode_summaries = json.Decoder(list[JobSummary], strict=False).decode
_decode_batch = json.Decoder(float_hook=float).decode


class SQLiteTransfer:
    def __init__(self, engine: SQLiteEngine) -> None:
        self._engine = engine
        self._statements = BoundedStatements(engine.database, "export")
        self._collections = Statements(engine.database, "collections")

    def is_absent(self) -> bool:
        database = self._engine.database
        if not database.path:
            return False
        if not database.path.exists():
            return True
        try:
            with closing(apsw.Connection(str(database.path))) as connection:
                connection.set_busy_timeout(round(database.timeout * 1000))
                return len(missing_migrations(read_schema(connection)[2], database.namespace)) == len(
                    MIGRATIONS
                )
        except apsw.Error as error:
            raise database.explain(error) from error

    def summaries(self) -> Iterator[list[JobSummary]]:
        last = 0
        while page := _decode_summaries(self._statements.read("summaries", last, JOBS_AT_ONCE).run()):
            yield page
            last = page[-1].key

    def steps(self, key: int) -> Iterator[dict[str, bytes]]:
        first = ""
        while True:
            listed, *found = self._statements.read("steps", key, first, MAX_BATCH_JOBS).run()
            names, values = json.decode(listed), unjoin(*found)
            if names:
                yield dict(zip(names, values, strict=True))
            if not is_full(list(map(len, values))):
                return
            first = names[-1] + "\0"  # the first name that sorts after it

    def staged_items(self, queue: str) -> tuple[int, list[Ranked]] | None:
        staged = self._staged("queue", queue)
        return staged and (staged[0], [(bytes.fromhex(item), priority) for item, priority in staged[1]])

    def staged_ids(self, pipe: PipeRef) -> tuple[int, list[str]] | None:
        return self._staged("pipe", pipe.identity)

    def fence(self, source: str) -> tuple[int, int]:
        return self._statements.read("fence", source).run() or (0, 0)

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> None:
        blobs = [blob for job in jobs for blob in (job.body, job.result or b"")]
        where = spans(blobs)
        rows = [
            (job.key, job.line, _code(job), job.priority, job.finished, body, result, _details(job))
            for job, body, result in zip(jobs, where[::2], where[1::2], strict=True)
        ]
        if isinstance(self._engine, MemoryEngine):
            self._engine.skip_keys(jobs[-1].key)
        self._statements.call("import_jobs", as_json(rows), b"".join(blobs)).run()

    def import_steps(self, key: int, steps: Mapping[str, bytes]) -> None:
        values = list(steps.values())
        where = dict(zip(steps, spans(values), strict=True))
        self._statements.call("import_steps", key, as_json(where), b"".join(values)).run()

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> None:
        self._statements.change("import_schedules", as_json(schedules)).run()

    def import_claims(self, pipe: PipeRef, claims: Sequence[MovedClaim]) -> None:
        rows = [(claim.id, claim.number, claim.job, to_hex(claim.members)) for claim in claims]
        self._statements.call("import_claims", pipe.identity, as_json(rows)).run()

    def _staged(self, kind: str, name: str) -> tuple[int, Any] | None:
        staged = self._collections.read("staged", kind, name).run()
        return (staged[0], _decode_batch(staged[1])) if staged else None


def _code(job: ExportedJob) -> int:
    if job.state is State.PENDING and job.lane is not None:
        return StoredState.PENDING_IN_LANE
    return TO_STORED[job.state]


def _details(job: ExportedJob) -> dict[str, object] | None:
    details = {name: value for name in _DETAILS if (value := getattr(job, name)) not in _UNSET}
    if job.steps:
        details["steps"] = {name: value.hex() for name, value in job.steps.items()}
    return details or None
