"""Turns what jobs print into lines of their logs, in the processes of `treadle worker`."""

import logging
import math
import threading
import time
from typing import NamedTuple

from treadle.policy.redaction import scrubbed
from treadle.tasks.context import CurrentJob
from treadle.worker.execution.run import SETTLING, Run
from treadle.worker.telemetry.capture import Sink, label, store
from treadle.worker.telemetry.periodic import PeriodicThread
from treadle.worker.telemetry.streams import tap_streams, write_untapped

_LONGEST_UNFINISHED = 16_000
_UNFINISHED_FOR = 1.0
_SWEEP_EVERY = 0.05


class _Source(NamedTuple):
    """Where text comes from. Each source has lines of its own, since `print` writes a line in several pieces."""

    job: CurrentJob
    stream: str
    thread: int


class _Unfinished(NamedTuple):
    """Text that does not end in a line break, and the monotonic time at which to stop waiting for one."""

    text: str
    due: float


class PrintCapture:
    """Joins the pieces that jobs write into lines, and stores those as log records.

    With a `formatter`, the stream shows each record in that format, in place of the text itself.
    """

    def __init__(self, formatter: logging.Formatter | None) -> None:
        self.echo = formatter is None
        self._formatter = formatter
        # Whoever pops an entry owns its text, so this needs no lock.
        self._unfinished: dict[_Source, _Unfinished] = {}
        self._sweeping = False

    def start(self, sink: Sink, thread: PeriodicThread) -> None:
        """Begin to capture for `sink`. `thread` stores the lines that jobs leave unfinished."""
        self._sink, self._thread = sink, thread
        thread.add(self._sweep)
        tap_streams(self.take, echo=self.echo)

    def take(self, job: CurrentJob, stream: str, text: str) -> bool:
        """Store the text as one record if it ends a line, and else keep it for what follows. It always takes it."""
        source, due = _Source(job, stream, threading.get_ident()), time.monotonic() + _UNFINISHED_FOR
        if earlier := self._unfinished.pop(source, None):
            text, due = earlier.text + text, min(earlier.due, due)
        lines, _, rest = text.rpartition("\n")
        if "\r" in rest:  # A progress bar would fill the log, so only its last state is kept.
            self._record(source, lines)
            text, due = "\r" + _as_last_drawn(rest) + "\r" * rest.endswith("\r"), math.inf
        if not rest or len(text) > _LONGEST_UNFINISHED:
            self._record(source, text.removesuffix("\n"))
        else:
            self._unfinished[source] = _Unfinished(text, due)
            if not self._sweeping:
                self._sweeping = True
                self._thread.run_soon(self._sweep)
        return True

    def _sweep(self) -> float:
        """Store the unfinished lines that are overdue, or whose jobs have ended. Returns the seconds to wait."""
        self._sweeping, now = False, time.monotonic()
        for source, unfinished in self._unfinished.copy().items():
            has_ended = isinstance(source.job, Run) and source.job.phase >= SETTLING
            if (has_ended or now >= unfinished.due) and (taken := self._unfinished.pop(source, None)):
                self._record(source, taken.text)
        if not self._unfinished:
            return math.inf
        self._sweeping = True
        return _SWEEP_EVERY

    def _record(self, source: _Source, text: str) -> None:
        if "\r" in text:
            text = "\n".join(map(_as_last_drawn, text.split("\n")))
        if not text or text.isspace():
            return
        text = scrubbed(text, source.job.secrets)  # A secret may have been written in pieces.
        record = logging.LogRecord(source.stream, logging.INFO, "", 0, text, None, None)
        label(record, self._sink, source.job)
        store(record, self._sink, source.job)
        if self._formatter:
            write_untapped(source.stream, f"{self._formatter.format(record)}\n")


def _as_last_drawn(line: str) -> str:
    """Return the last of the texts that carriage returns have drawn over each other."""
    return line.rstrip("\r").rpartition("\r")[2]
