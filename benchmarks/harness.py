"""What benchmarks share: child processes, throw-away stores, interleaved rounds and printed tables."""

import contextlib
import multiprocessing
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

# A process's peak memory starts from its parent's, so a small parent stands between.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.check_call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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
        time.sleep(0.02)


def in_child(function: Callable, *arguments):
    """Call a function in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_and_peak(*words: str, cwd: str | None = None) -> tuple[float, float]:
    """Run Python with these arguments. Gives how long it took, and its peak memory in MB."""
    printed = subprocess.check_output([sys.executable, "-c", WATCHER, sys.executable, *words], cwd=cwd)
    seconds, peak = map(float, printed.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def redis_server(*flags: str) -> Iterator[str]:
    """Yield the URL of an empty redis-server, with no persistence, on a free loopback port."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *flags]
    with tempfile.TemporaryDirectory() as folder, running(command, cwd=folder) as server:
        wait_until(lambda: listening(port), server, timeout=10)
        yield f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def empty_store(engine: str) -> Iterator[str]:
    """Yield the URL of an empty store."""
    if engine == "redis":
        with redis_server() as url:
            yield url
    elif engine == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/treadle.db"
    else:
        yield "memory://"


def rate(count: int, work: Callable[[], object]) -> float:
    """Items a second, where one call of `work` handles `count` of them."""
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def medians(trials: Mapping[str, Callable[[], float]], rounds: int = 3) -> dict[str, float]:
    """Each trial's median. Rounds are interleaved, so that drift hits every trial alike."""
    figures = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: statistics.median(row[name] for row in figures) for name in trials}


def paired(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> tuple[float, float]:
    return at_median_ratio([(ours(), theirs()) for _ in range(rounds)])


def at_median_ratio(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Our median, and their figure at the median of the pairs' ratios.

    A host's round trips can change threefold from one second to the next. Both halves of a short round meet
    the same conditions, which two separate medians need not.
    """
    median = statistics.median(ours for ours, _ in pairs)
    return median, median / statistics.median(ours / theirs for ours, theirs in pairs)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 2}f}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)) -> None:
    """The columns in `left` are aligned to the left, and the others to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'<' if n in left else '>'}{widths[n]}}" for n, cell in enumerate(line))
        print("  ".join(cells).rstrip())
    print()
