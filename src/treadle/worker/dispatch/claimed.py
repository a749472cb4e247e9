"""The jobs that a worker holds, from their claim to their report."""

import time
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from treadle.engines.records import (
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    Claims,
    Completions,
    Gate,
    Report,
    split_line,
)
from treadle.tasks.registry import Definition
from treadle.worker.dispatch.prefetch import HAND_BACK_AFTER, Pace
from treadle.worker.execution.batches import Batches
from treadle.worker.execution.host import Host
from treadle.worker.execution.rates import CountedStart, Margins
from treadle.worker.execution.run import CRASHES_BEFORE_ISOLATION, Ended, Run
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.slots import Slots

_LONGEST_MIDDLEWARE = 2.0  # seconds
MANY = 200  # jobs: enough that handling them takes longer than a trip to the store
_SETTLEMENT_WEIGHT = 3  # in successes


class Delivery(Struct):
    """Claims that have just come, and the terms on which they were asked for."""

    claims: Claims
    tasks: dict[str, Definition]
    gates: dict[str, Gate]
    asked_at: float
    received_at: float


class Holdings:
    """Only the dispatcher's thread changes `runs`."""

    def __init__(
        self, slots: Slots, pace: Pace, margins: Margins, host: Host, batches: Batches, settler: Settler
    ) -> None:
        self.runs: dict[int, Run] = {}
        self.handed_back = 0  # how many jobs went back without having started
        self.received: Delivery | None = None
        self._revoked: set[int] = set()
        # Jobs that were revoked and claimed again wait for their old runs, whose quotas they take over.
        self._successors: dict[int, Run] = {}
        self._slots = slots
        self._pace = pace
        self._margins = margins
        self._host = host
        self._batches = batches
        self._settler = settler

    @property
    def waiting(self) -> int:
        """How many have yet to start."""
        return len(self._slots.ready) + (len(self.received.claims.keys) if self.received else 0)

    def has_revoked(self) -> bool:
        """Such a job can be claimed again while it is still here, so every claim must be seen before it is reported."""
        self._revoked = {key for key in self._revoked if key in self.runs}
        return bool(self._revoked)

    def receive(self, delivery: Delivery) -> None:
        """A large claim is left for the next `admit`, so that this work and its jobs overlap the next exchange."""
        self.admit()
        self.received = delivery
        if len(delivery.claims.keys) < MANY or not self.runs.keys().isdisjoint(delivery.claims.keys):
            self.admit()

    def admit(self) -> None:
        if not (delivery := self.received):
            return
        self.received, claims, now = None, delivery.claims, delivery.received_at
        by_line = {line: delivery.tasks[split_line(line)[1]] for line in set(claims.lines)}
        host = self._host
        runs = [
            Run(key, line, body, host, definition=task, on_loop=task.is_async, claimed_at=now)
            for key, line, body, task in zip(
                claims.keys, claims.lines, claims.bodies, map(by_line.__getitem__, claims.lines), strict=True
            )
        ]
        fresh = dict(zip(claims.keys, runs, strict=True))
        for key, details in claims.details.items():
            fresh[key].details = details
        if any(task.name in self._margins for task in by_line.values()):
            self._note_counted_starts(runs, delivery)
        for key in self.runs.keys() & fresh.keys():
            self._successors[key] = fresh.pop(key)
        self.runs |= fresh
        runs = list(fresh.values())
        if claims.details or any(task.isolate or task.batch for task in by_line.values()):
            runs = self._prepared(runs)
        self._slots.add(runs)

    def _note_counted_starts(self, runs: list[Run], delivery: Delivery) -> None:
        batched: set[str] = (
            set()
        )  # A batch counts as one start, but each of its items that has a lane counts too.
        for run in runs:
            task = run.definition
            if task.name in self._margins and (run.lane or run.line not in batched):
                run.counted_start = CountedStart.of(
                    task, delivery.gates[task.name], run.lane, delivery.asked_at
                )
                if task.batch and not run.lane:
                    batched.add(run.line)

    def _prepared(self, runs: list[Run]) -> list[Run]:
        """Set crash suspects and isolated jobs apart, and join items into batches."""
        for run in runs:
            if crashes := run.history.crashes if run.details and run.details.history else 0:
                self._pace.slow_down()  # so that another crash takes few bystanders with it
            if run.definition.isolate or (
                crashes >= CRASHES_BEFORE_ISOLATION and not run.definition.standing
            ):
                run.isolated, run.on_loop = True, False
        if any(run.definition.batch for run in runs):
            runs, surplus = self._batches.form(runs)
            for run in surplus:
                self._settler.hand_back(run)
        return runs

    def revoke(self, keys: Iterable[int]) -> None:
        self.has_revoked()  # which forgets those that have gone
        for key in keys:
            self._successors.pop(key, None)
            if run := self.runs.get(key):
                self._revoked.add(key)
                run.revoke()

    def hand_back(self, *, everything: bool) -> None:
        """Jobs that were claimed ahead and have not started in time go back to their places."""
        late = (
            self._slots.take_all()
            if everything
            else self._slots.take_back(time.monotonic() - HAND_BACK_AFTER)
        )
        for run in late:
            self._settler.hand_back(run)
        if late:
            self._pace.slow_down()

    def may_hand_back(self, now: float) -> bool:
        """Whether a job has yet to start, or has a rate and may still prove too late for it."""
        return bool(self.waiting) or any(
            run.counted_start and (not run.started or now < run.started + _LONGEST_MIDDLEWARE)
            for run in list(self.runs.values())
        )

    def report(self) -> tuple[Report, Ended]:
        """What has ended, up to one batch, and the latest progress."""
        completed: dict[str, Completions] = defaultdict(Completions)
        report, ended, runs = Report(completed), self._settler.ended, self.runs
        room, size, run_time, successors = MAX_BATCH_JOBS, 0, 0.0, self._successors
        reported: Ended = []
        while ended and room > 0 and size < MAX_BATCH_BYTES:
            run, ending, took = each = ended.popleft()
            key = run.key
            if successors and key in successors:
                runs[key] = successors.pop(key)
                runs[key].claimed_at = time.monotonic()
                self._slots.add(self._prepared([runs[key]]))
                continue
            self.handed_back += not run.started
            del runs[key]
            reported.append(each)
            if run.counted_start:
                self._margins.learn_from(run.definition, run.counted_start)
            if isinstance(ending, bytes):
                completions = completed[run.line]
                completions.keys.append(key)
                completions.results.append(ending)
                completions.body_bytes += len(run.body)
                room -= 1
                size += len(ending)
                run_time += took
            else:
                report.settled.append(ending)
                room -= _SETTLEMENT_WEIGHT
                size += len(ending.history or "")
                run_time += took if run.started else HAND_BACK_AFTER
        self._pace.finished(len(reported), run_time)
        report.progress = self._host.take_progress()  # last, so a job's progress goes no later than its end
        return report, reported
