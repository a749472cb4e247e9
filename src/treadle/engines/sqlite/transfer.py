"""Exports from SQLite and imports into it, with `sql/transfer.sql` and `sql/import.sql`."""

from collections.abc import Sequence
from itertools import islice

from msgspec import json, structs

from treadle.engines.ops import Op
from treadle.engines.pipes import PipeRef
from treadle.engines.records import Fence, OutputBlock, StoredSchedule
from treadle.engines.sqlite.batches import spans
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.engines.sqlite.memory import MemoryEngine
from treadle.engines.sqlite.statements import Statements, as_json, to_hex
from treadle.engines.sqlite.states import TO_STORED, StoredState
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedClaim, ExportedJob, JobSummary, KeptName
from treadle.model.jobs import State

_COLUMNS = ("key", "line", "state", "priority", "finished", "body", "result", "steps")
_DETAILS = [field.name for field in structs.fields(ExportedJob) if field.name not in _COLUMNS]
_UNSET: tuple[object, ...] = (None, "", [])

_decode_summaries = json.Decoder(list[JobSummary], strict=False).decode


class SQLiteTransfer:
    def __init__(self, engine: SQLiteEngine) -> None:
        self._engine = engine
        self._statements = Statements(engine.database, "transfer", use=engine.use)

    def list_jobs(self, cursor: int | None) -> Op[tuple[list[JobSummary], int | None]]:
        page = _decode_summaries((yield self._statements.read("summaries", cursor or 0, JOBS_AT_ONCE)))
        return page, page[-1].key if page else None

    def finished_since(self, time: int) -> Op[dict[int, int]]:
        return json.decode((yield self._statements.read("finished_since", time)), type=dict[int, int])

    def keys_behind(self, fence: Fence, count: int) -> Op[Sequence[int]]:
        first = yield self._statements.read("first_key_behind", fence.source, fence.number)
        return range(first, first + count) if first else ()

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> Op[None]:
        blobs = [blob for job in jobs for blob in (job.body, job.result or b"", *job.steps.values())]
        where, rows, steps = iter(spans(blobs)), [], list[tuple[int, str, int]]()
        for job in jobs:
            columns = (job.key, job.line, _stored_state(job), job.priority, job.finished)
            rows.append((*columns, *islice(where, 2), _details(job)))
            steps += ((job.key, name, next(where)) for name in job.steps)
        if isinstance(self._engine, MemoryEngine):
            self._engine.reserve_keys(jobs[-1].key + 1, 0)  # New jobs must not get the imported keys.
        yield self._statements.call("import_jobs", as_json(rows), as_json(steps), b"".join(blobs))

    def kept_names(self, cursor: str | None) -> Op[tuple[list[KeptName], str | None]]:
        page = json.decode(
            (yield self._statements.read("kept_names", cursor or "", JOBS_AT_ONCE)), type=list[KeptName]
        )
        return page, page[-1].name if page else None

    def import_kept_names(self, names: Sequence[KeptName]) -> Op[None]:
        yield self._statements.change("import_kept_names", as_json(names))

    def import_output(self, key: int, blocks: Sequence[OutputBlock]) -> Op[None]:
        data = [block.data for block in blocks]
        placed = dict(zip((block.position for block in blocks), spans(data), strict=True))
        yield self._statements.change("import_output", key, as_json(placed), b"".join(data))

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> Op[None]:
        yield self._statements.change("import_schedules", as_json(schedules))

    def import_claims(self, pipe: PipeRef, claims: Sequence[ExportedClaim]) -> Op[None]:
        rows = [(claim.id, claim.number, claim.job, to_hex(claim.members)) for claim in claims]
        yield self._statements.call("import_claims", pipe.identity, as_json(rows))


def _stored_state(job: ExportedJob) -> int:
    if job.state is State.PENDING and job.lane is not None:
        return StoredState.PENDING_IN_LANE
    return TO_STORED[job.state]


def _details(job: ExportedJob) -> dict[str, object] | None:
    return {name: value for name in _DETAILS if (value := getattr(job, name)) not in _UNSET} or None
