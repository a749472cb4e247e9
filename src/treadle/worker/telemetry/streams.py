"""Sees what jobs write to standard output and standard error.

It gives each stream a `write` of its own, and does not replace the stream. So `fileno`, `buffer`, `isatty` and the
stream's type stay as they were, and a reference that a module took when it was imported is covered too.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO, TypeAlias

from treadle.policy.redaction import scrubbed
from treadle.tasks.context import CurrentJob, running_job
from treadle.worker.telemetry.capture import in_log_handler

Receiver: TypeAlias = Callable[[CurrentJob, str, str], bool]
"""Gets a job, the name of a stream, and text that the job has written to it. It returns whether it took the text."""


def tap_streams(receiver: Receiver, *, echo: bool) -> None:
    """Pass what jobs write to `receiver`, for the rest of this process's life.

    Without `echo`, text that the receiver takes does not reach the stream.
    """
    for name, stream in _streams().items():
        _tap(name, stream, receiver, echo)


def write_untapped(name: str, text: str) -> None:
    """Write to a stream of this process, unseen by any receiver."""
    with suppress(KeyError, OSError, ValueError):  # A job may have closed it, or its reader may have gone.
        stream = _streams()[name]
        type(stream).write(stream, text)


def _streams() -> dict[str, TextIO]:
    streams = {"stdout": sys.__stdout__, "stderr": sys.__stderr__}
    return {name: stream for name, stream in streams.items() if stream}


def _tap(name: str, stream: TextIO, receiver: Receiver, echo: bool) -> None:
    original, pid = stream.write, os.getpid()

    def write(text: str, /) -> int:
        job = running_job()
        # A log record is captured as a record, and a job's fork has no way to reach the receiver's store.
        if not (job and isinstance(text, str)) or in_log_handler.get() or os.getpid() != pid:
            return original(text)
        shown = scrubbed(text, job.secrets)
        if echo:
            original(shown)
        if text and not receiver(job, name, shown) and not echo:
            original(shown)
        return len(text)

    stream.write = write  # type: ignore[method-assign]
