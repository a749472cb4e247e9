"""Reading the stored logs of jobs and workers."""

from msgspec import json

from treadle.engines.ops import Op, Sleep
from treadle.engines.records import MICRO
from treadle.engines.reporting import Journals
from treadle.model.fleet import LogLine

_ON_THEIR_WAY_FOR = 0.3
_decode = json.Decoder(LogLine).decode_lines


def job_journal(key: int) -> str:
    return f"job:{key}"


def worker_journal(worker_id: str) -> str:
    return f"worker:{worker_id}"


def read_log(journals: Journals, journal: str, ended: float = 0) -> Op[list[LogLine]]:
    """Lines travel apart from a job's outcome, so the last ones of a job that has just `ended` are waited for."""
    now, text = yield from journals.read(journal)
    if (wait := ended + _ON_THEIR_WAY_FOR - now / MICRO) > 0:
        yield Sleep(min(wait, _ON_THEIR_WAY_FOR))
        _, text = yield from journals.read(journal)
    return _decode(text)
