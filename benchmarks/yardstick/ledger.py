"""Reading the file in which a worker notes each job that it ran.

It holds pairs of doubles: a time on the monotonic clock, and a job's number. The first pair has the time at
which the worker was started. The workers' side is in adapters/probe.py.
"""

import bisect
import mmap
from pathlib import Path


class Ledger:
    def __init__(self, path: Path, jobs: int) -> None:
        self.path = path
        path.write_bytes(bytes(16 * (2 * jobs + 1)))  # with room for jobs that wrongly run twice
        with path.open("rb") as file:
            cells = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
        self._cells, self._times, self._numbers = cells, cells[2::2], cells[3::2]

    @property
    def started(self) -> float:
        return self._cells[0]

    def count(self) -> int:
        return bisect.bisect(self._times, False, key=lambda time: not time)

    def runs(self) -> list[tuple[float, int]]:
        return [(time, int(number)) for time, number in zip(self._times, self._numbers, strict=True) if time]
