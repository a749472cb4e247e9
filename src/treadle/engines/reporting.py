"""What a store must do for the things that workers tell about themselves. None of it is needed to run jobs.

Times and durations are whole microseconds on the store's clock.
"""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from treadle.engines.ops import Op
from treadle.model.fleet import EventKind
from treadle.model.jobs import Progress

JOURNAL_BYTES = 256 * 2**10
ALL_JOURNALS_BYTES = 32 * 2**20


class Addition(Struct, array_like=True, gc=False):
    """Numbers to add to a row, one by one. The row is kept for `keep` from then."""

    ledger: str
    row: str
    numbers: list[float]
    keep: int


class Ledgers(Protocol):
    """Named rows of counters."""

    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        """All or none. A sender numbers its calls, so that one repeated after an error counts once."""

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        """The time, and the rows. Some may be past their time, since only `add` removes them."""


class Posting(Struct, array_like=True):
    name: str
    posted: int
    text: str


class Roster(Protocol):
    """Each worker's last report and the orders left for it, and who leads each failover group."""

    def check_in(self, name: str, text: str | None, keep: int | None) -> Op[dict[str, int]]:
        """Post `text`, if there is any, to be kept for `keep` or for good. Returns the standing orders."""

    def postings(self) -> Op[tuple[int, list[Posting]]]:
        """The time, and the postings that are not past theirs."""

    def order(self, name: str, orders: dict[str, int]) -> Op[None]:
        """Add to the standing orders of a posting that exists, replacing those of the same names."""

    def remove(self, name: str) -> Op[None]: ...

    def lead(self, group: str, session: str) -> Op[tuple[str, int]]:
        """Take the lead, unless a session with a live lease has it. Returns the leader, and its lease left."""


class Leaf(Struct, array_like=True, gc=False):
    """Lines to add to a journal, which is then kept for at least `keep`."""

    journal: str
    lines: str
    keep: int


class Journals(Protocol):
    """Named texts that grow at the end.

    One that passes JOURNAL_BYTES loses its first leaves. Past ALL_JOURNALS_BYTES, those that expire first go.
    """

    def append(self, sender: str, number: int, leaves: Sequence[Leaf]) -> Op[None]:
        """A sender numbers its calls, so that one repeated after an error counts once."""

    def read(self, journal: str) -> Op[tuple[int, str]]:
        """The time, and the text."""

    def existing(self, journals: Sequence[str]) -> Op[set[str]]:
        """Those of them that there is anything to read in. Some may have expired."""

    def remove(self, journals: Sequence[str]) -> Op[None]:
        """Remove these, and some that have expired."""


class Notice(Struct, omit_defaults=True, gc=False):
    """An event, or the same one for `count` jobs from `key` on. Engines write those that no worker sees."""

    kind: EventKind
    time: int
    line: str = ""
    key: int = 0
    count: int = 1
    alias: str | None = None
    worker: str | None = None
    attempt: int | None = None
    error: str | None = None
    progress: Progress | None = None


class Feed(Protocol):
    """The last 8 MiB of notices, kept only while somebody listens. A position is a count of bytes."""

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        """Start or renew a lease, or end it with 0. Returns the feed's end, and whether the lease was live."""

    def tell(self, notices: Sequence[Notice]) -> Op[None]: ...

    def read(self, after: int) -> Op[tuple[int, int, list[Notice]]]:
        """The next notices, about 256 KiB at most, after the positions where they start and end."""
