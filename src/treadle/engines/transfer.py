"""What a store must do so that all it holds can be moved to another. Calls block, and reads change nothing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct, field

from treadle.engines.pipes import PipeRef
from treadle.engines.priority_queues import Ranked
from treadle.engines.records import Details, StoredSchedule
from treadle.model.jobs import State

JOBS_AT_ONCE = 500


class JobSummary(Struct, array_like=True, gc=False):
    """What a job's `Record` leaves out. `size` is about how many bytes there are to fetch, without its steps."""

    key: int
    size: int
    unmet: list[int]
    heads: str | None
    has_steps: bool


class ExportedJob(Details, kw_only=True, omit_defaults=True, gc=False):
    """A job at rest, so never processing.

    `unmet` holds those of `after` that it still waits for. `heads` is the ordered lane that waits for it.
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


class MovedClaim(Struct, array_like=True):
    """A pipe's claim with its members. One with no `job` is staged."""

    id: str
    number: int
    job: int | None
    members: list[bytes]


class Transfer(Protocol):
    """Each iterator gives bounded pages. Each restore is safe to repeat."""

    def is_absent(self) -> bool:
        """Whether any other call would first have to create the namespace."""

    def summaries(self) -> Iterator[list[JobSummary]]:
        """Every job, in the order of keys."""

    def steps(self, key: int) -> Iterator[dict[str, bytes]]:
        """A job's saved steps."""

    def staged_items(self, queue: str) -> tuple[int, list[Ranked]] | None: ...

    def staged_ids(self, pipe: PipeRef) -> tuple[int, list[str]] | None: ...

    def fence(self, source: str) -> tuple[int, int]:
        """The number of the last batch that the source inserted, and its first job; or zeros."""

    def import_jobs(self, jobs: Sequence[ExportedJob]) -> None:
        """Store those whose keys are new, in the states that they have. Jobs must come in the order of keys."""

    def import_steps(self, key: int, steps: Mapping[str, bytes]) -> None:
        """Give a job that has been restored one more piece of its steps."""

    def import_schedules(self, schedules: Sequence[StoredSchedule]) -> None: ...

    def import_claims(self, pipe: PipeRef, claims: Sequence[MovedClaim]) -> None:
        """Store those whose ids are unclaimed. Those with no job become the staged batch, under a new number."""
