"""What an engine must do so that its data can be exported, imported and archived, beyond its everyday calls."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct, field

from treadle.engines.ops import Op
from treadle.engines.pipes import PipeRef
from treadle.engines.records import Details, Fence, OutputBlock, StoredSchedule
from treadle.model.jobs import State

JOBS_AT_ONCE = 500


class JobSummary(Struct, array_like=True, gc=False):
    """What an export needs to know of a job besides its `Record`. `unmet` and `heads` are as in `ExportedJob`.

    `size` is about how many bytes it takes to read the job, without its steps.
    """

    key: int
    size: int
    unmet: list[int]
    heads: str | None
    has_steps: bool


class ExportedJob(Details, kw_only=True, omit_defaults=True, gc=False):
    """A job as an export file holds it. Its state is never `processing`.

    `unmet` lists the parents that the job still waits for. `heads` names the ordered lane whose head it is.
    """

    key: int
    line: str
    state: State
    body: bytes
    priority: int = 0
    result: bytes | None = None
    unmet: list[int] = field(default_factory=list)
    heads: str | None = None
    steps: dict[str, bytes] = field(default_factory=dict)


class ExportedClaim(Struct, array_like=True):
    """A pipe's claim as an export file holds it. One with no `job` is staged."""

    id: str
    number: int
    job: int | None
    members: list[bytes]


class KeptName(Struct, array_like=True, gc=False):
    """A unique name that a completed job keeps until a time, even if the job itself is gone."""

    name: str
    key: int
    until: int


class Transfer(Protocol):
    """The reads change nothing, and work on a full store. Each import is safe to repeat."""

    def list_jobs(self, cursor: int | None) -> Op[tuple[list[JobSummary], int | None]]:
        """Return a page of the jobs in the order of their keys, and the next page's cursor or None at the end."""

    def finished_since(self, time: int) -> Op[dict[int, int]]:
        """Map the key of each job that was completed or cancelled at or after `time` to when the store recorded that.

        It may add other keys, and may leave out jobs that are past retention.
        """

    def keys_behind(self, fence: Fence, count: int) -> Op[Sequence[int]]:
        """Return the keys of the first `count` jobs that a staged batch became, or none if it is yet to pass."""

    def kept_names(self, cursor: str | None) -> Op[tuple[list[KeptName], str | None]]:
        """Return a page of the kept unique names, and the next page's cursor. Some may have expired, or come twice."""

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> Op[None]:
        """Store these jobs with their keys and states. A job that is there already only gains the steps that it lacks.

        The jobs are in the order of their keys, and a job comes after its parents.
        """

    def import_output(self, key: int, blocks: Sequence[OutputBlock]) -> Op[None]:
        """Store blocks of an imported job's output. The job's `output_bytes` counts them already."""

    def import_kept_names(self, names: Sequence[KeptName]) -> Op[None]:
        """Store these kept names as they are."""

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> Op[None]:
        """Store these schedules as they are, in place of any with the same names."""

    def import_claims(self, pipe: PipeRef, claims: Sequence[ExportedClaim]) -> Op[None]:
        """Store each claim whose id has none. Claims that have no job become the staged batch, under a new number."""
