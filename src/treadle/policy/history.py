"""A job's unsuccessful attempts, stored as JSON lines.

Engines only add lines to a history, or take back the line that a cancel added, so every count is derived here.
"""

import traceback
from collections.abc import Iterator, Sequence
from itertools import pairwise
from types import TracebackType
from typing import Literal

import msgspec
from msgspec import Struct

from treadle.model.jobs import Outcome
from treadle.policy.redaction import scrubbed

_KEPT_ENTRIES = 25
_MAX_TEXT = 16_000
_MAX_FORMATTED = 256
# These modules call tasks, and stored tracebacks leave their frames out.
_OUR_FRAMES = ("treadle.worker.execution.executor", "treadle.worker.execution.loop")
_formatted: dict[tuple[object, ...], str] = {}
_HEADING = "Traceback (most recent call last):\n"
_ELABORATED = (SyntaxError, NameError, AttributeError, ImportError)  # Python adds places and hints to these
_SPENDS_A_RETRY = (Outcome.FAILED, Outcome.TIMED_OUT)


class Entry(Struct, omit_defaults=True):
    """One line of a job's history: an attempt, or a manual retry, whose `mark` is "replayed"."""

    outcome: Outcome | None = None
    worker: str = ""
    started: float | None = None
    finished: float = 0
    error: str | None = None
    traceback: str | None = None
    mark: Literal["replayed"] | None = None
    place: str | None = None  # Where the error was raised, if it has failed the job for good.
    # While the arguments do not fit the workers' version of the task, this is when that was first found.
    mismatched_since: float | None = None
    # The steps of the waits whose errors failed the job. A retry by hand begins those waits afresh.
    ended_turns: list[str] | None = None
    # The attempts, failures and crashes so far. They are stored because older entries get trimmed.
    totals: tuple[int, int, int] | None = None

    def line(self) -> str:
        return msgspec.json.encode(self).decode() + "\n"


def replayed(now: float) -> str:
    """Return the line that records a manual retry, which gives the job all its retries back."""
    return Entry(finished=now, mark="replayed").line()


_decode = msgspec.json.Decoder(Entry).decode_lines
_encode = msgspec.json.Encoder().encode_lines


def _entries(stored: str) -> list[Entry]:
    try:
        return _decode(stored)
    except msgspec.DecodeError:
        return [Entry(Outcome.LOST, error="The stored history cannot be read.")]


def last_entry(stored: str) -> Entry:
    return next(reversed(_entries(stored)), Entry())


class History:
    """A job's history, with counts.

    `attempts` counts all attempts. `failures` and `crashes` count only those since the last manual retry.
    """

    def __init__(self, stored: str = "") -> None:
        self.attempts = self.failures = self.crashes = 0
        self.entries: list[Entry] = []
        for entry in _entries(stored) if stored else ():
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if entry.mark:
            self.failures = self.crashes = 0
        else:
            entry.totals = entry.totals or (
                self.attempts + 1,
                self.failures + (entry.outcome in _SPENDS_A_RETRY),
                self.crashes + (entry.outcome is Outcome.LOST),
            )
            self.attempts, self.failures, self.crashes = entry.totals
        self.entries.append(entry)

    def retried_after(self, turn: str) -> bool:
        """Whether the job failed with the error of the wait that has this step, and was then retried by hand."""
        return any(
            later.mark and turn in (earlier.ended_turns or ()) for earlier, later in pairwise(self.entries)
        )

    def stored(self) -> str:
        return _encode(self.entries[-_KEPT_ENTRIES:]).decode()


def describe(error: BaseException, secrets: Sequence[str] = ()) -> tuple[str, str]:
    """Return an error's one-line summary and its traceback, both without `secrets` and shortened for storage."""
    try:
        message = scrubbed(str(error), secrets)
    except BaseException:
        message = "<unprintable>"
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    try:
        return shorten(summary), shorten(scrubbed(_traceback_of(error, summary), secrets))
    except BaseException:  # Formatting reads the error's attributes, and so may run any code.
        return shorten(summary), shorten(summary)


def _traceback_of(error: BaseException, summary: str) -> str:
    """Format an error's traceback without Treadle's own frames.

    Formatted frames are cached, because formatting costs more than a whole job and jobs tend to fail in the same
    places.
    """
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in _OUR_FRAMES:
        frames = frames.tb_next
    if not frames or error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup):
        return "".join(traceback.format_exception(type(error), error, frames))
    places = tuple(_places(frames))
    if (text := _formatted.get(places)) is None:
        if len(_formatted) >= _MAX_FORMATTED:
            _formatted.clear()
        text = _formatted[places] = "".join(traceback.format_tb(frames))
    if type(error).__module__ != "builtins" or isinstance(error, _ELABORATED) or hasattr(error, "__notes__"):
        return f"{_HEADING}{text}{''.join(traceback.format_exception_only(error))}"
    return f"{_HEADING}{text}{summary}\n"


def _places(frames: TracebackType | None) -> Iterator[tuple[object, ...]]:
    while frames:
        yield frames.tb_frame.f_code, frames.tb_frame.f_code.co_filename, frames.tb_lasti
        frames = frames.tb_next


def shorten(text: str) -> str:
    """Cut the middle out of a very long text, and escape any lone surrogates, so that it can be stored."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
