"""What really ran, in a file that owes nothing to the store."""

import functools
import os
import time
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    event: str
    subject: str
    attempt: int
    machine: str
    pid: int
    time: float


@functools.cache
def _descriptor() -> int:
    return os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND)


def note(event: str, subject: object = "-", attempt: int = 0) -> None:
    """One appending write, which a kill cannot split or take back."""
    line = f"{event} {subject} {attempt} {os.environ['MACHINE']} {os.getpid()} {time.monotonic()}\n"
    os.write(_descriptor(), line.encode())


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, list[Line]] = {}
        self._offset = 0
        path.touch()

    def lines(self, event: str, subject: object = None) -> list[Line]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            fresh = file.read()
        fresh = fresh[: fresh.rfind(b"\n") + 1]
        self._offset += len(fresh)
        for kind, about, attempt, machine, pid, at in map(str.split, fresh.decode().splitlines()):
            line = Line(kind, about, int(attempt), machine, int(pid), float(at))
            self._lines.setdefault(kind, []).append(line)
        return [
            line for line in self._lines.get(event, ()) if subject is None or line.subject == str(subject)
        ]
