"""Reads the stored logs of jobs and workers."""

from collections.abc import Iterable

from msgspec import json

from treadle.engines.bounds import is_full
from treadle.engines.ops import Op, Sleep
from treadle.engines.primitives import Logs
from treadle.engines.records import MICRO
from treadle.model.fleet import LogLine

_LAST_LINES_DELAY = 0.3
_decode = json.Decoder(LogLine).decode_lines


def job_log(key: int) -> str:
    return f"job:{key}"


def worker_log(worker_id: str) -> str:
    return f"worker:{worker_id}"


def read_logs(logs: Logs, names: Iterable[str]) -> Op[tuple[int, dict[str, list[LogLine]]]]:
    """Return the store's time, and all the lines of each named log."""
    positions = dict.fromkeys(names, 0)
    lines: dict[str, list[LogLine]] = {name: [] for name in positions}
    while True:
        now, chunks = yield from logs.read(positions)
        for chunk in chunks:
            lines[chunk.log] += _decode(chunk.text)
            positions[chunk.log] = chunk.position
        if not is_full([len(chunk.text.encode()) for chunk in chunks]):
            return now, lines


def read_log(logs: Logs, name: str, ended: float = 0) -> Op[list[LogLine]]:
    """Return the lines of one log.

    A worker stores a job's lines separately from its outcome. So if the job `ended` only a moment ago, this waits
    briefly for the last lines to arrive.
    """
    now, lines = yield from read_logs(logs, [name])
    if (wait := ended + _LAST_LINES_DELAY - now / MICRO) > 0:
        yield Sleep(min(wait, _LAST_LINES_DELAY))
        _, lines = yield from read_logs(logs, [name])
    return lines[name]
