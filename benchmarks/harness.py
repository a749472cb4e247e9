"""What benchmarks share: child processes, a throw-away Redis, interleaved rounds and a table of ratios."""

import contextlib
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple


@contextlib.contextmanager
def running(command: Sequence[str], **options) -> Iterator[subprocess.Popen]:
    """Run a command for the length of the block, then end it and whatever it started."""
    options.setdefault("stdout", subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition: Callable[[], object], process: subprocess.Popen, timeout: float = 120) -> None:
    """Wait for something that `process` should bring about."""
    deadline = time.monotonic() + timeout
    while not condition():
        if process.poll() is not None:
            raise RuntimeError(f"{process.args} ended with status {process.returncode}")
        if time.monotonic() > deadline:
            raise RuntimeError(f"{process.args} gave no answer in {timeout} s")
        time.sleep(0.05)


@contextlib.contextmanager
def redis_server(*flags: str) -> Iterator[str]:
    """Yield the URL of an empty redis-server, with no persistence, on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *flags]
    with tempfile.TemporaryDirectory() as folder, running(command, cwd=folder) as server:
        wait_until(listening, server, timeout=10)
        yield f"redis://127.0.0.1:{port}/0"


def rate(count: int, work: Callable[[], object]) -> float:
    """Items a second, where one call of `work` handles `count` of them."""
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def medians(trials: Mapping[str, Callable[[], float]], rounds: int = 3) -> dict[str, float]:
    """Each trial's median. Rounds are interleaved, so that drift hits every trial alike."""
    figures = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: statistics.median(row[name] for row in figures) for name in trials}


class Ratio(NamedTuple):
    """`ours / theirs` should reach `target`, or with `at_most` stay within it. None: not measured."""

    what: str
    ours: float | None
    against: str
    theirs: float | None
    target: float
    at_most: bool = False

    @classmethod
    def limit(cls, what: str, ours: float | None, limit: float) -> "Ratio":
        return cls(what, ours, "limit", limit, 1, at_most=True)

    def cells(self) -> list[str]:
        figures = [self.what, figure(self.ours), self.against, figure(self.theirs)]
        target = f"{'<=' if self.at_most else '>='} {self.target:g}x"
        if self.ours is None or self.theirs is None:
            return [*figures, "-", target, "not measured"]
        ratio = self.ours / self.theirs
        met = ratio <= self.target if self.at_most else ratio >= self.target
        return [*figures, f"{ratio:.2f}x", target, "met" if met else "MISSED"]


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 2}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print()


def print_ratios(ratios: Iterable[Ratio]) -> None:
    print_table(["", "treadle", "against", "", "ratio", "target", ""], (ratio.cells() for ratio in ratios))
