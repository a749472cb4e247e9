"""Limits, lanes, unique jobs, workflows and schedules in a chaos run: their work, and their invariants."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

import treadle
from benchmarks.chaos import tasks
from benchmarks.chaos.evidence import Evidence

_LABELS = 7  # lanes, or unique keys
_WORKFLOW_SIZE = 4


def _label(name: str) -> str:
    return str(int(name.rpartition("-")[2]) % _LABELS)


def _starts(evidence: Evidence, names: list[str]):
    return [start for name in names for start in evidence.starts[name]]


def _most_at_once(runs: list[tuple[float, float]]) -> int:
    changes = sorted(change for began, ended in runs for change in ((began, 1), (ended, -1)))
    return max(accumulate(change for _, change in changes), default=0)


def _in_turn(evidence: Evidence, earlier: str, later: str) -> Iterator[str]:
    """No fault excuses this: `later` can be claimed only once some run of `earlier` has ended."""
    ends = (evidence.ends.get((earlier, start.attempt), float("inf")) for start in evidence.starts[earlier])
    ended = min(ends, default=float("inf"))
    if any(start.time < ended for start in evidence.starts[later]):
        yield f"{later} started before {earlier} had ended"


def within_running_limit(evidence: Evidence, names: list[str]) -> Iterator[str]:
    if (most := _most_at_once(evidence.undisturbed(_starts(evidence, names)))) > tasks.RUNNING:
        yield f"{most} limited jobs ran together"


def within_rate(evidence: Evidence, names: list[str]) -> Iterator[str]:
    """The machines are overloaded, so the jobs of one period may start as late as those of the next."""
    windows = [(began, began + tasks.PERIOD) for began, _ in evidence.undisturbed(_starts(evidence, names))]
    if (most := _most_at_once(windows)) > 2 * tasks.RATE:
        yield f"{most} rated jobs started in one period"


def enqueue_in_lanes(names: list[str]) -> list[treadle.Job]:
    return tasks.in_order.enqueue_many(
        tasks.in_order.using(lane=_label(name)).prepare(name) for name in names
    )


def lanes_in_order(evidence: Evidence, names: list[str]) -> Iterator[str]:
    for lane in set(map(_label, names)):
        for earlier, later in pairwise(name for name in names if _label(name) == lane):
            yield from _in_turn(evidence, earlier, later)


def request_refreshes(names: list[str]) -> list[treadle.Job]:
    for key in map(_label, names):
        tasks.refresh.using(unique=key).enqueue(key)
    return []


def no_refresh_dropped_or_doubled(evidence: Evidence, names: list[str]) -> Iterator[str]:
    by_key = defaultdict(list)
    for line in evidence.ledger.lines("refresh"):
        by_key[line.subject.partition("/")[0]].append(line)
    for name in names:
        if not any(start.time > evidence.sent[name] for start in by_key[_label(name)]):
            yield f"{name} was dropped: no job with its key started after it"
    for key, starts in by_key.items():
        if _most_at_once(evidence.undisturbed(starts, "refreshed")) > 1:
            yield f"Jobs with the unique key {key} ran together"


def enqueue_workflows(names: list[str]) -> list[treadle.Job]:
    for at in range(0, len(names), _WORKFLOW_SIZE):
        *members, last = names[at : at + _WORKFLOW_SIZE]
        gathered = treadle.gather(tasks.on_loop.using(id=name).prepare(name) for name in members)
        gathered.then(tasks.join.using(id=last), last, len(members)).enqueue()
    return [tasks.app.job(name) for name in names]


def joins_came_last(evidence: Evidence, names: list[str]) -> Iterator[str]:
    name_of = {evidence.jobs[name].key: name for name in names}
    for name in names:
        for member in evidence.jobs[name].info().after:
            yield from _in_turn(evidence, name_of[evidence.app.job(member).key], name)


def one_job_a_tick(evidence: Evidence) -> Iterator[str]:
    jobs = Counter(
        subject.partition("/")[0] for subject in {line.subject for line in evidence.ledger.lines("tick")}
    )
    if not jobs:
        yield "The schedule never fired"
    yield from (f"The tick at {tick} made {count} jobs" for tick, count in jobs.items() if count > 1)
