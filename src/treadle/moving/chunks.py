"""The bounded chunks in which data is exported. Each is one line of an export file, so their fields must not change.

A chunk's `counts` says how many things of each kind it holds, in the words that users see.
"""

from collections import Counter
from typing import TypeAlias

from msgspec import Struct

from treadle.engines.keyspace import Space
from treadle.engines.records import OutputBlock, StoredSchedule
from treadle.engines.transfer import ExportedClaim, ExportedJob, KeptName
from treadle.structures.pipe_settings import PipeSettings

Counts: TypeAlias = Counter[str]

EXPIRING = "expiring keys"


class Jobs(Struct, tag="jobs"):
    jobs: list[ExportedJob]

    def counts(self) -> Counts:
        return Counter(f"{job.state} jobs" for job in self.jobs)


class Steps(Struct, tag="steps"):
    """More steps of the last job in the latest `Jobs` chunk, which had no room for them all."""

    key: int
    steps: dict[str, bytes]

    def counts(self) -> Counts:
        return Counter()


class Output(Struct, tag="output"):
    """Output of a job that an earlier chunk holds."""

    key: int
    blocks: list[OutputBlock]

    def counts(self) -> Counts:
        return Counter()


class KeptNames(Struct, tag="kept names"):
    """The unique keys that completed jobs keep. They are not counted, since they expire while they are moved."""

    names: list[KeptName]

    def counts(self) -> Counts:
        return Counter()


class Paused(Struct, tag="paused"):
    """`lanes` has the time at which each lane's pause ends, in Unix microseconds."""

    queues: list[str]
    lanes: dict[str, int | None] = {}

    def counts(self) -> Counts:
        # A pause that has an end is not counted, since it may end during the move.
        return +Counter(
            {"paused queues": len(self.queues), "paused lanes": list(self.lanes.values()).count(None)}
        )


class Schedules(Struct, tag="schedules"):
    schedules: list[StoredSchedule]

    def counts(self) -> Counts:
        return Counter({"schedules": len(self.schedules)})


class Entries(Struct, tag="entries"):
    """Keys with their values and expiry times. These are in Unix milliseconds, so a key also ages while in a file."""

    space: Space
    entries: list[tuple[str, bytes, int | None]]

    def counts(self) -> Counts:
        if self.space != "store":
            return Counter()
        return Counter("keys" if end is None else EXPIRING for _, _, end in self.entries)


class Items(Struct, tag="items"):
    """Items of a priority queue, with their priorities as text, since JSON has no infinity.

    A `staged` batch comes before the rest of its queue.
    """

    queue: str
    items: list[tuple[bytes, str]]
    staged: bool = False

    def counts(self) -> Counts:
        return Counter({"staged items" if self.staged else "priority queue items": len(self.items)})


class Pipe(Struct, tag="pipe"):
    settings: PipeSettings

    def counts(self) -> Counts:
        return Counter({"pipes": 1})


class Members(Struct, tag="members"):
    settings: PipeSettings
    members: list[tuple[str, bytes]]

    def counts(self) -> Counts:
        return Counter({"pipe members": len(self.members)})


class Claims(Struct, tag="claims"):
    """Claims of a pipe. Those that are staged all come in one chunk, since they are one batch."""

    settings: PipeSettings
    claims: list[ExportedClaim]

    def counts(self) -> Counts:
        return Counter("pipe claims" if claim.job else "staged pipe claims" for claim in self.claims)


Chunk: TypeAlias = (
    Jobs | Steps | Output | KeptNames | Paused | Schedules | Entries | Items | Pipe | Members | Claims
)
