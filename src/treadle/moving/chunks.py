"""The bounded pieces in which data travels, and how they are counted."""

from collections import Counter
from typing import TypeAlias

from msgspec import Struct

from treadle.engines.keyspace import Space
from treadle.engines.records import StoredSchedule
from treadle.engines.transfer import ExportedJob, MovedClaim
from treadle.structures.pipe_settings import PipeSettings

Counts: TypeAlias = Counter[str]

EXPIRING = "expiring keys"


class Jobs(Struct, tag="jobs"):
    jobs: list[ExportedJob]

    def counts(self) -> Counts:
        return Counter(f"{job.state} jobs" for job in self.jobs)


class Steps(Struct, tag="steps"):
    """More steps of a job in an earlier chunk, which had no room for them all."""

    key: int
    steps: dict[str, bytes]

    def counts(self) -> Counts:
        return Counter()


class Paused(Struct, tag="paused"):
    queues: list[str]

    def counts(self) -> Counts:
        return Counter({"paused queues": len(self.queues)})


class Schedules(Struct, tag="schedules"):
    schedules: list[StoredSchedule]

    def counts(self) -> Counts:
        return Counter({"schedules": len(self.schedules)})


class Entries(Struct, tag="entries"):
    """Keys, values, and when each expires in Unix milliseconds, so that time in a file counts too."""

    space: Space
    entries: list[tuple[str, bytes, int | None]]

    def counts(self) -> Counts:
        if self.space != "store":
            return Counter()
        return Counter("keys" if end is None else EXPIRING for _, _, end in self.entries)


class Items(Struct, tag="items"):
    """Priorities are text, since JSON has no infinity. A `staged` batch comes before the rest of its queue."""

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
    """A pipe's staged claims all come in one chunk."""

    settings: PipeSettings
    claims: list[MovedClaim]

    def counts(self) -> Counts:
        return Counter("pipe claims" if claim.job else "staged pipe claims" for claim in self.claims)


Chunk: TypeAlias = Jobs | Steps | Paused | Schedules | Entries | Items | Pipe | Members | Claims
