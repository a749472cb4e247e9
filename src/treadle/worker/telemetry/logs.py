"""Holds a worker's log lines until they are stored, in its own journal and in those of their jobs."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from msgspec import json

from treadle.client.logs import job_journal, worker_journal
from treadle.engines import ops
from treadle.engines.bounds import in_pieces
from treadle.engines.forks import reset_in_child
from treadle.engines.records import MICRO
from treadle.engines.reporting import JOURNAL_BYTES, Journals, Leaf
from treadle.model.fleet import LogLine
from treadle.tasks.context import CurrentJob

_HOUR, _DAY, _WEEK = 3600, 86_400, 7 * 86_400
_MAX_HELD_BYTES = 8 * 2**20
_LEAF_BYTES = 16 * 2**10
_LEAF_COST = 5 * 2**10  # Starting a leaf takes the store about as long as writing this many bytes.
_GATHER_FOR = 0.02
_TIDY_EVERY = 10.0


class LogBuffer:
    """A job's lines last as long as finished jobs do. With a warning among them, as after a failure, a week."""

    def __init__(self, journals: Journals, session: str, worker_id: str, keep: float) -> None:
        self.session = session
        self.on_first_line: Callable[[], None] = lambda: None
        self._journals = journals
        self._own = worker_journal(worker_id)
        self._keep = max(keep, _HOUR)
        self._held: list[tuple[int | None, int, bytes]] = []
        self._held_bytes = self._dropped = self._sent = 0
        self._unsent: list[list[Leaf]] = []
        self._stored_at = 0.0
        self._tidy_at = time.monotonic() + _TIDY_EVERY
        reset_in_child(self, LogBuffer._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()  # a signal handler may log

    def add(self, line: LogLine, level: int, job: CurrentJob | None) -> None:
        encoded = json.encode(line) + b"\n"
        with self._lock:
            if self._held_bytes > _MAX_HELD_BYTES:
                self._dropped += 1
                return
            self._held.append((job.key if job else None, level, encoded))
            self._held_bytes += len(encoded)
            if len(self._held) == 1:
                self.on_first_line()

    def flush(self) -> float:
        """A callback."""
        self._send()  # what an error left over goes first, unchanged, so that the store can know it again
        if self._held:
            time.sleep(max(0, self._stored_at + _GATHER_FOR - time.monotonic()))
            self._stored_at = time.monotonic()
            leaves = list(self._take_leaves())
            self._unsent = list(in_pieces(leaves, [len(leaf.lines) + _LEAF_COST for leaf in leaves]))
            self._send()
        if time.monotonic() >= self._tidy_at:
            ops.run(self._journals.remove([]))
            self._tidy_at = time.monotonic() + _TIDY_EVERY
        return _TIDY_EVERY

    def _take_leaves(self) -> Iterator[Leaf]:
        with self._lock:
            held, dropped = self._held, self._dropped
            self._held, self._held_bytes, self._dropped = [], 0, 0
        if dropped:
            message = f"{dropped:,} log lines were not kept, since the store did not take them fast enough."
            note = LogLine(
                datetime.now(UTC), "WARNING", "treadle", message, None, self.session, None, None, None
            )
            held.append((None, logging.WARNING, json.encode(note) + b"\n"))
        by_job = defaultdict(list)
        for key, _, encoded in held:
            by_job[key].append(encoded)
        troubled = {key for key, level, _ in held if level >= logging.WARNING}
        for key, lines in by_job.items():
            if key is not None:
                yield from _leaves(job_journal(key), lines, max(self._keep, _WEEK * (key in troubled)))
        yield from _leaves(self._own, [encoded for _, _, encoded in held], _DAY)

    def _send(self) -> None:
        while self._unsent:
            ops.run(self._journals.append(f"{self.session}/logs", self._sent + 1, self._unsent[0]))
            self._sent += 1
            del self._unsent[0]


def _leaves(journal: str, lines: list[bytes], keep: float) -> Iterator[Leaf]:
    """Whole lines, leaving out those that the journal would drop at once."""
    text = b"".join(lines)
    start = text.rfind(b"\n", 0, max(0, len(text) - JOURNAL_BYTES)) + 1
    while start < len(text):
        end = text.find(b"\n", start + _LEAF_BYTES) + 1 or len(text)
        yield Leaf(journal, text[start:end].decode(), round(keep * MICRO))
        start = end
