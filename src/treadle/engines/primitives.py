"""General storage that every engine offers beside its jobs: capped logs, counters, maps with expiry, and locks.

Stored logs, events, statistics, the worker list and failover are written once on top of these, in `client/` and
`worker/telemetry/`. A new feature can do the same under names of its own, with no engine code.

Times and durations are whole microseconds on the store's clock. Names and keys are not empty, and contain no
newline. Unlike jobs, these writes need not be synced to disk, so a power cut may lose the last of them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from treadle.engines.ops import Op
from treadle.model.fleet import EventKind
from treadle.model.jobs import Progress

EVENTS = "events"
"""The one log that an engine also writes to itself. `Logs.listen` describes it."""

WORKERS = "workers"
"""The map of workers' heartbeats."""


class WriteId(NamedTuple):
    """Makes a write safe to repeat after an error that leaves its outcome unknown.

    A sender makes one write at a time, with rising numbers. If a call fails and is repeated within five minutes
    with the same id, the engine applies it once. An engine whose errors always mean "not written" may ignore the id.
    """

    sender: str
    number: int


class Chunk(Struct, array_like=True, gc=False):
    """Text to append to a log. The log then lasts for at least `keep`, or is permanent if `keep` is None."""

    log: str
    text: str
    keep: int | None


class StoredChunk(Struct, array_like=True, gc=False):
    """A chunk as it is read back. Reading after its `position` gives the chunks that follow it."""

    log: str
    position: int
    text: str


class Logs(Protocol):
    """Named sequences of text chunks, which grow at the end and can be read from any position.

    A log that expires is capped. It drops its oldest chunks to stay within MAX_LOG_BYTES, and when all such logs
    together pass MAX_ALL_LOGS_BYTES, those that expire first are deleted. A permanent log is outside both bounds and
    loses nothing, so its writer must limit and delete it. One log's chunks must all be permanent, or none of them,
    and a chunk of a capped log must fit within the cap.

    Positions are above 0 and rise within a log, though not by one. They mean nothing once the log is gone. A log's
    chunks become visible in the order of their positions, so a reader never skips a chunk that commits late. An engine
    with concurrent writers must therefore lock each log that it appends to. Different logs have no common order.
    """

    def append(self, write_id: WriteId, chunks: Sequence[Chunk]) -> Op[None]:
        """Append all of the chunks in order, or none of them. The caller keeps them to about MAX_BATCH_BYTES."""

    def read(self, after: Mapping[str, int]) -> Op[tuple[int, list[StoredChunk]]]:
        """Return the time, and a page of the chunks that follow the given position in each log. 0 is a log's start.

        The page leaves chunks out only if it is full, as `bounds.is_full` judges by the UTF-8 sizes of their texts.
        A log that has expired reads as empty.
        """

    def delete(self, logs: Sequence[str]) -> Op[None]:
        """Delete these logs, and a bounded number of expired ones. With no names, it only does the latter."""

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        """Start or renew a lease on the log EVENTS, or end it with 0.

        Returns the position of the log's end, and whether the listener's previous lease was still live.

        EVENTS differs from other logs, because the engine appends to it as it changes jobs and must pay nothing for
        that while nobody listens. Its chunks are discarded unless some lease is live. It ignores `keep` and `delete`,
        holds its last MAX_EVENT_LOG_BYTES, and is emptied when its last listener leaves. A position counts the bytes
        up to the chunk's end, so a reader can detect dropped chunks. A chunk is JSON `StoredEvent`s joined by commas.
        """


class StoredEvent(Struct, omit_defaults=True, gc=False):
    """An event in the log EVENTS. Engines write those that no worker sees, such as `enqueued` and `cancelled`.

    An engine that gave several jobs consecutive keys may write one event for all `count` of them, from `key` on.
    """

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


class Increment(Struct, array_like=True, gc=False):
    """Numbers to add to a row, each to the counter in the same place. The row then lasts for `keep`."""

    table: str
    row: str
    numbers: list[float]
    keep: int


class Counters(Protocol):
    """Named tables of rows that many writers add to. A row is a list of numbers, which start at zero.

    Every increment of one row must have the same number of them.
    """

    def add(self, write_id: WriteId, increments: Sequence[Increment]) -> Op[None]:
        """Apply all of the increments or none, and delete a bounded number of expired rows."""

    def read(self, table: str) -> Op[tuple[int, dict[str, list[float]]]]:
        """Return the time, and the table's rows by name. Expired rows appear until `add` has deleted them.

        A large table is read in several calls to the store, so its rows may be from different moments.
        """


class Put(Struct):
    """Create an entry or replace its value, leaving its fields. It then lasts for `keep`, or for good if None."""

    value: str
    keep: int | None


class MapEntry(Struct, array_like=True):
    """One entry of a map. `written` is the time of its last `Put`."""

    key: str
    value: str
    written: int
    fields: dict[str, int]


class Maps(Protocol):
    """Named maps whose entries can expire. A map is read whole, so it suits up to a few thousand small entries.

    An entry has a text value and integer fields, which are written separately. So one process can keep replacing the
    value while others set fields, and no write undoes another.
    """

    def write(self, name: str, key: str, change: Put | dict[str, int] | None) -> Op[None]:
        """Change one entry of the map `name`, atomically.

        A `Put` sets the entry's value, and None deletes the entry with its fields. A dict sets those fields, and
        leaves the other fields and the expiry as they are. It does nothing if the entry is missing.
        """

    def read(self, name: str, key: str | None = None) -> Op[tuple[int, list[MapEntry]]]:
        """Return the time, and the entries that have not expired, in any order. With a `key`, only that entry."""


def map_prefix(name: str) -> str:
    """Return what precedes a map's keys where all maps are stored together. Released stores hold bare workers' keys."""
    return "" if name == WORKERS else f"{name}\n"


class Locks(Protocol):
    """Named locks, each held by one worker's session for as long as that session's lease is live."""

    def acquire(self, name: str, session: str) -> Op[tuple[str, int]]:
        """Take the lock, unless a session with a live lease holds it. It does not wait.

        Returns the session that holds the lock now, and the time left on that session's lease.
        """
