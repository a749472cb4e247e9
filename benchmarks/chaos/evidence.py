"""What a chaos run leaves behind, and what must be true of every job in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from benchmarks.chaos.ledger import Ledger, Line
from benchmarks.chaos.tasks import UNCOUNTED
from treadle import App, Job, TreadleError

_REPORTED_WITHIN = 2.0  # a run that ended this long before a fault should be on record by then


class Fault(NamedTuple):
    """`machine` is None for a fault of the server or the producer, which excuses no rerun."""

    kind: str
    machine: str | None
    began: float
    ended: float


class Rerun(NamedTuple):
    first: Line
    second: Line
    cause: Fault | None


class Evidence:
    def __init__(
        self, app: App, ledger: Ledger, jobs: dict[str, Job], sent: dict[str, float], faults: list[Fault]
    ):
        self.app, self.ledger, self.jobs, self.sent, self.faults = app, ledger, jobs, sent, faults
        self.starts: dict[str, list[Line]] = defaultdict(list)
        for line in sorted(ledger.lines("start"), key=lambda line: (line.attempt, line.time)):
            self.starts[line.subject].append(line)
        self.ends = {(line.subject, line.attempt): line.time for line in ledger.lines("end")}
        raised = {(line.subject, line.attempt) for line in ledger.lines("raised")}
        self.reruns = [
            Rerun(first, second, self._cause(first, second) or self._woke_late(first, second))
            for starts in self.starts.values()
            for first, second in pairwise(starts)
            if (first.subject, first.attempt) not in raised or first.attempt == second.attempt
        ]

    def _cause(self, first: Line, second: Line) -> Fault | None:
        """The last fault that struck the first run's machine while it held the job, before the second run."""
        ended = self.ends.get((first.subject, first.attempt), float("inf"))
        for fault in reversed(self.faults):
            held = first.time - _REPORTED_WITHIN < fault.ended and fault.began < second.time
            if fault.machine == first.machine and held and fault.began < self._reported_by(ended, fault):
                return fault
        return None

    def _woke_late(self, first: Line, second: Line) -> Fault | None:
        """A worker that is paused as it claims can wake, and start the job under its new owner's attempt number."""
        for fault in self.faults:
            spans_the_first_run = fault.began < first.time and second.time < fault.ended + _REPORTED_WITHIN
            if first.attempt == second.attempt and fault.machine == second.machine and spans_the_first_run:
                return fault
        return None

    def _reported_by(self, ended: float, fault: Fault) -> float:
        """Earlier faults can hold a report up."""
        for earlier in self.faults[: self.faults.index(fault)]:
            if earlier.began < ended + _REPORTED_WITHIN and earlier.machine in (None, fault.machine):
                ended = max(ended, earlier.ended)
        return ended + _REPORTED_WITHIN

    def undisturbed(self, starts: Iterable[Line], ending: str = "end") -> list[tuple[float, float]]:
        """When runs began and ended, but for those that a fault may have left running without their claim."""
        ends = {(line.subject, line.attempt, line.pid): line.time for line in self.ledger.lines(ending)}
        return sorted(
            (start.time, end)
            for start in starts
            if (end := ends.get((start.subject, start.attempt, start.pid)))
            and not any(
                fault.machine == start.machine
                and fault.began < end
                and start.time < fault.ended + _REPORTED_WITHIN
                for fault in self.faults
            )
        )

    def violations(self) -> Iterator[str]:
        finished = {name for name, _ in self.ends}
        yield from (f"{name} was lost: it never ran to its end" for name in self.jobs.keys() - finished)
        queues = {queue.name: +Counter(queue.counts) for queue in self.app.queues()}
        if (uncounted := queues.pop(UNCOUNTED, {})).keys() - {"completed"}:
            yield f"Not every job in the queue {UNCOUNTED!r} completed: {dict(uncounted)}"
        counts = sum(queues.values(), Counter())
        if counts != {"completed": len(self.jobs)}:
            yield f"{len(self.jobs):,} jobs were accepted, but the store counts {dict(counts)}"
        for first, _, cause in self.reruns:
            if cause is None:
                yield f"{first.subject} ran again with no fault on {first.machine}"
        for name in {rerun.first.subject for rerun in self.reruns}:
            try:
                recorded, owner = self.jobs[name].result(0), self.starts[name][-1].attempt
                if recorded != owner:
                    yield f"{name} has the result of attempt {recorded}, though attempt {owner} owned it"
            except TreadleError as error:
                yield f"{name} has no result: {error}"
