"""Signals, child jobs and tags in a chaos run: their work, and their invariants."""

import time
from collections import defaultdict
from collections.abc import Iterator

import treadle
from benchmarks.chaos import tasks
from benchmarks.chaos.evidence import Evidence

_BETWEEN_SIGNALS = (
    0.06  # so that some come before the wait, some during an attempt, and some to a sleeping job
)


def _noted(evidence: Evidence, event: str) -> dict[str, dict[str, float]]:
    """For each name, what was noted as NAME/WHAT, and when that was first noted."""
    found = defaultdict(dict)
    for line in sorted(evidence.ledger.lines(event), key=lambda line: line.time):
        name, _, what = line.subject.partition("/")
        found[name].setdefault(what, line.time)
    return found


def enqueue_listeners(names: list[str]) -> list[treadle.Job]:
    tasks.listener.enqueue_many(tasks.listener.using(id=name).prepare(name) for name in names)
    return []


def send_signals(names: list[str]) -> None:
    jobs = [tasks.app.job(name) for name in names]
    for number in range(tasks.SIGNALS if jobs else 0):
        time.sleep(_BETWEEN_SIGNALS if number else 0)
        for job in jobs:
            job.signal("next", number)


def signals_heard_in_order(evidence: Evidence, names: list[str]) -> Iterator[str]:
    heard, sent = _noted(evidence, "heard"), {f"{number}={number}" for number in range(tasks.SIGNALS)}
    for name in names:
        if heard[name].keys() != sent:
            yield f"{name} heard, as POSITION=SIGNAL, {sorted(heard[name])}"


def enqueue_callers(names: list[str]) -> list[treadle.Job]:
    tasks.caller.map(names)
    return []


def one_child_a_call(evidence: Evidence, names: list[str]) -> Iterator[str]:
    """A child's result has its job's id, which tells a second child from a second attempt."""
    results, returned = _noted(evidence, "child"), _noted(evidence, "returned")
    for name in names:
        parts = [result.partition("=")[0] for result in results[name]]
        wrong = [part for part in tasks.CHILDREN if parts.count(part) != 1]
        yield from (f"{name} had {parts.count(part)} children for its part {part}" for part in wrong)
        if not wrong and returned[name].keys() != results[name].keys():
            yield f"{name} was given {sorted(returned[name])}, but its children gave {sorted(results[name])}"


def enqueue_tags(names: list[str]) -> list[treadle.Job]:
    tasks.tagged.enqueue_many(
        tasks.tagged.using(tags=[name]).prepare(name, tasks.TAGGED[0]) for name in names
    )
    for name in names:
        tasks.app.tag(name).then(tasks.after_tag.prepare(name))
    return []


def then_came_last(evidence: Evidence, names: list[str]) -> Iterator[str]:
    """Each part is judged by its first end, since a run that has lost its claim can repeat a part at any time."""
    ends, starts = _noted(evidence, "tagged"), _noted(evidence, "then")
    for name in names:
        if len(starts[name]) != 1:
            yield f"{len(starts[name])} jobs followed {name}"
        for part in tasks.TAGGED:
            if any(start < ends[name].get(part, float("inf")) for start in starts[name].values()):
                yield f"The job that follows {name} started before its part {part} had ended"
