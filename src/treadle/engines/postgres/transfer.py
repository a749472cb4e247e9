"""Exports from PostgreSQL and imports into it, with `sql/transfer.sql`."""

from collections.abc import Sequence

from msgspec import structs

from treadle.engines.ops import Op
from treadle.engines.pipes import PipeRef
from treadle.engines.postgres.arguments import as_json, blobs, decoder_for, numbers, texts
from treadle.engines.postgres.pipes import in_groups
from treadle.engines.postgres.wire import Wire
from treadle.engines.records import Fence, OutputBlock, StoredSchedule
from treadle.engines.transfer import JOBS_AT_ONCE, ExportedClaim, ExportedJob, JobSummary, KeptName

_SUMMARIES = decoder_for(list[JobSummary])
_NAMES = decoder_for(list[KeptName])
_TIMES = decoder_for(dict[int, int])


class PostgresTransfer:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def list_jobs(self, cursor: int | None) -> Op[tuple[list[JobSummary], int | None]]:
        page, _ = yield from self._wire.read("list_jobs", cursor or 0, JOBS_AT_ONCE, decoder=_SUMMARIES)
        return page, page[-1].key if page else None

    def finished_since(self, time: int) -> Op[dict[int, int]]:
        return dict((yield from self._wire.read("finished_since", time, decoder=_TIMES))[0])

    def keys_behind(self, fence: Fence, count: int) -> Op[Sequence[int]]:
        first, _ = yield from self._wire.read("first_key_behind", fence.source, fence.number)
        return range(first, first + count) if first else ()

    def kept_names(self, cursor: str | None) -> Op[tuple[list[KeptName], str | None]]:
        page, _ = yield from self._wire.read("list_kept_names", cursor or "", JOBS_AT_ONCE, decoder=_NAMES)
        return page, page[-1].name if page else None

    def import_kept_names(self, names: Sequence[KeptName]) -> Op[None]:
        yield from self._wire.write("import_kept_names", as_json(names))

    def import_output(self, key: int, blocks: Sequence[OutputBlock]) -> Op[None]:
        positions, data = [block.position for block in blocks], [block.data for block in blocks]
        yield from self._wire.write("import_output", key, numbers(positions), blobs(data))

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> Op[None]:
        yield from self._wire.write(
            "import_jobs",
            as_json([structs.replace(job, body=b"", result=None, steps={}) for job in jobs]),
            blobs([job.body for job in jobs]),
            blobs([job.result or b"" for job in jobs]),
            as_json([(job.key, name) for job in jobs for name in job.steps]),
            blobs([value for job in jobs for value in job.steps.values()]),
        )

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> Op[None]:
        yield from self._wire.write("import_schedules", as_json(schedules))

    def import_claims(self, pipe: PipeRef, claims: Sequence[ExportedClaim]) -> Op[None]:
        yield from self._wire.write(
            "import_claims",
            pipe.identity,
            texts(claim.id for claim in claims),
            numbers([claim.number for claim in claims]),
            numbers([claim.job or 0 for claim in claims]),
            *in_groups(claim.members for claim in claims),
        )
