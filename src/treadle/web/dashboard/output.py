"""Picks the part of a job's output that one page shows, without reading all of a large output."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from msgspec import Struct

from treadle.client.job import Job
from treadle.engines.bounds import is_full
from treadle.engines.ops import run
from treadle.engines.records import MAX_BATCH_BYTES, OutputBlock
from treadle.model.errors import JobNotFound, TreadleError
from treadle.web.dashboard.paging import Pager
from treadle.web.dashboard.values import pretty
from treadle.web.dashboard.wording import cut_middle

_MOST_CHUNKS = 5000
_MOST_CHARACTERS = 20_000
_MARKUP = 40  # A value or a new attempt has a line of its own, which counts for this many characters.


class Passage(Struct):
    """Something to show: one value, or text that one attempt has emitted in a row."""

    attempt: int
    is_text: bool
    text: str


class Excerpt(Struct):
    """The chunks from `first` to `last`, counted from 1, of an output that has `total` chunks."""

    passages: list[Passage]
    first: int
    last: int
    total: int

    def pager(self, is_following: bool) -> Pager:
        """Return the pager. `is_following` says that the page already shows the end, wherever that moves to."""
        pager = Pager(f"Chunks {self.first:,}\N{EN DASH}{self.last:,} of {self.total:,}")
        if self.first > 1:
            pager.first, pager.previous = _chunks(first=1), _chunks(last=self.first - 1)
        if self.last < self.total:
            pager.next = _chunks(first=self.last + 1)
        if pager.next or (pager.previous and not is_following):
            pager.last = _chunks()
        return pager


def _chunks(first: int = 0, last: int = 0) -> dict[str, object]:
    return {"output_from": first, "output_to": last}


def read_excerpt(job: Job[Any], size: int, first: int, last: int) -> Excerpt | None:
    """Return as much output as fits a page: from the chunk `first`, or up to the chunk `last`, or else the end.

    A position of 0 means none. `size` is the output's size in bytes. Returns None if the job has no output.
    """
    if not size or not (total := _count_chunks(job, size)):
        return None
    if first:
        first = min(first, total)
        chunks = _fitting(_read_chunks(job, first - 1, min(total, first - 1 + _MOST_CHUNKS)))
        return Excerpt(_joined(chunks), first, first + len(chunks) - 1, total)
    last = min(last or total, total)
    chunks = _fitting(reversed([*_read_chunks(job, _position_before(job, last), last)]))[::-1]
    return Excerpt(_joined(chunks), last - len(chunks) + 1, last, total)


def _read_blocks(job: Job[Any], after: int) -> list[OutputBlock]:
    return run(job.client.engine.output(job.key, after))


def _count_chunks(job: Job[Any], size: int) -> int:
    """Find the position of the last chunk by bisection. An output has fewer chunks than bytes."""
    low, high, after = 0, size, 0
    while low < high:
        if blocks := _read_blocks(job, after):
            low = blocks[-1].position
            if not is_full([len(block.data) for block in blocks]):
                break
        else:
            high = after
        after = (low + high) // 2
    return low


def _position_before(job: Job[Any], last: int) -> int:
    """Return a position from which the chunks up to `last` are few and small enough to decode on every refresh."""
    start = reached = max(0, last - _MOST_CHUNKS)
    while (blocks := _read_blocks(job, reached)) and (reached := blocks[-1].position) < last:
        if sum(len(block.data) for block in blocks) >= MAX_BATCH_BYTES:
            start = reached = (reached + last) // 2
    return start


def _read_chunks(job: Job[Any], after: int, last: int) -> Iterator[tuple[int, object]]:
    """Yield each chunk with the number of its attempt. A chunk that cannot be decoded is given as its error."""
    output = job.output(after, timeout=0)
    for position in range(after, last):
        try:
            chunk = next(output)
        except StopIteration:
            raise JobNotFound(job.id) from None
        except TreadleError as error:
            if output.position == position:  # The read failed, and not the decoding.
                raise
            chunk = error
        yield output.attempt, chunk


def _fitting(chunks: Iterable[tuple[int, object]]) -> list[Passage]:
    """Format chunks until a page is full. The first always fits, because a long one loses its middle."""
    taken, room = list[Passage](), _MOST_CHARACTERS
    for attempt, chunk in chunks:
        is_text = isinstance(chunk, str)
        text = cut_middle(chunk if isinstance(chunk, str) else pretty(chunk), _MOST_CHARACTERS)
        continues_text = is_text and taken and taken[-1].attempt == attempt
        room -= len(text) + (0 if continues_text else _MARKUP)
        if room < 0 and taken:
            break
        taken.append(Passage(attempt, is_text, text))
    return taken


def _joined(chunks: list[Passage]) -> list[Passage]:
    """Join the text that an attempt has emitted in a row, as a model's tokens are joined."""
    joined: list[Passage] = []
    for (attempt, is_text), alike in groupby(chunks, lambda chunk: (chunk.attempt, chunk.is_text)):
        texts = [chunk.text for chunk in alike]
        joined += [Passage(attempt, is_text, text) for text in (["".join(texts)] if is_text else texts)]
    return joined
