"""The jobs that a worker holds, from their claim to their report."""

import time
from collections import defaultdict
from collections.abc import Iterable

from treadle.engines.records import (
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    MICRO,
    Claims,
    Completions,
    Report,
    split_line,
)
from treadle.tasks.registry import Definition
from treadle.worker.batches import Batches
from treadle.worker.host import Host
from treadle.worker.outcomes import Outcomes
from treadle.worker.pace import HAND_BACK_AFTER, Pace
from treadle.worker.run import CRASHES_BEFORE_ISOLATION, Ended, Revoked, Run
from treadle.worker.slots import Slots

MANY = 200  # jobs: enough that handling them takes longer than a trip to the store
_SETTLEMENT_WEIGHT = 3  # in successes


class Holdings:
    """Only the dispatcher's thread changes `runs`."""

    def __init__(self, slots: Slots, pace: Pace, host: Host, outcomes: Outcomes) -> None:
        self.runs: dict[int, Run] = {}
        self.received: tuple[Claims, dict[str, Definition], float] | None = None
        self.batches = Batches(slots, outcomes.settle)
        self._revoked: set[int] = set()
        # Jobs that were revoked and claimed again wait for their old runs, whose quotas they take over.
        self._successors: dict[int, Run] = {}
        self._slots = slots
        self._pace = pace
        self._host = host

    @property
    def waiting(self) -> int:
        """How many have yet to start."""
        return len(self._slots.ready) + (len(self.received[0].keys) if self.received else 0)

    def has_revoked(self) -> bool:
        """Such a job can be claimed again while it is still here, so every claim must be seen before it is reported."""
        self._revoked = {key for key in self._revoked if key in self.runs}
        return bool(self._revoked)

    def receive(self, claims: Claims, tasks: dict[str, Definition]) -> None:
        """A large claim is left for the next `admit`, so that this work and its jobs overlap the next exchange."""
        self.admit()
        self.received = claims, tasks, time.monotonic()
        if len(claims.keys) < MANY or not self.runs.keys().isdisjoint(claims.keys):
            self.admit()

    def admit(self) -> None:
        if not self.received:
            return
        (claims, tasks, now), self.received = self.received, None
        by_line = {line: tasks[split_line(line)[1]] for line in set(claims.lines)}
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
        for key in self.runs.keys() & fresh.keys():
            self._successors[key] = fresh.pop(key)
        self.runs |= fresh
        runs = list(fresh.values())
        if claims.details or any(task.isolate or task.batch for task in by_line.values()):
            runs = self._prepared(runs)
        self._slots.add(runs)

    def _prepared(self, runs: list[Run]) -> list[Run]:
        runs = list(filter(self._inspect, runs))
        return self.batches.form(runs) if any(run.definition.batch for run in runs) else runs

    def _inspect(self, run: Run) -> bool:
        """Sets the run apart if it must be. False if it is not to start."""
        details, crashes = run.details, 0
        if details and details.history:
            if crashes := run.history.crashes:
                self._pace.slow_down()  # so that another crash takes few bystanders with it
        elif details and details.expires and details.expires < self._host.now() * MICRO:
            self._slots.ended.append((run, run.handed_back(), 0))  # its timer is behind, and will cancel it
            return False
        if run.definition.isolate or (crashes >= CRASHES_BEFORE_ISOLATION and not run.definition.standing):
            run.isolated, run.on_loop = True, False
        return True

    def revoke(self, keys: Iterable[int]) -> None:
        self.has_revoked()  # which forgets those that have gone
        for key in keys:
            self._successors.pop(key, None)
            if run := self.runs.get(key):
                self._revoked.add(key)
                run.stop(Revoked(f"Job {run.id} was cancelled, deleted or given to another worker."))

    def hand_back(self, *, everything: bool) -> None:
        """Jobs that were claimed ahead and have not started in time go back to their places."""
        late = (
            self._slots.take_all()
            if everything
            else self._slots.take_back(time.monotonic() - HAND_BACK_AFTER)
        )
        if late:
            self._pace.slow_down()
            self._slots.ended += ((run, run.handed_back(), HAND_BACK_AFTER) for run in late)

    def report(self) -> tuple[Report, Ended]:
        """What has ended, up to one batch, and the latest progress."""
        completed: dict[str, Completions] = defaultdict(Completions)
        report, ended, runs = Report(completed), self._slots.ended, self.runs
        room, size, run_time, successors = MAX_BATCH_JOBS, 0, 0.0, self._successors
        reported: Ended = []
        while ended and room > 0 and size < MAX_BATCH_BYTES:
            run, ending, took = each = ended.popleft()
            if runs.get(key := run.key) is not run:
                self.batches.ended(*each)
                continue
            if successors and key in successors:
                runs[key] = successors.pop(key)
                runs[key].claimed_at = time.monotonic()
                self._slots.add(self._prepared([runs[key]]))
                continue
            del runs[key]
            reported.append(each)
            run_time += took
            if isinstance(ending, bytes):
                completions = completed[run.line]
                completions.keys.append(key)
                completions.results.append(ending)
                completions.body_bytes += len(run.body)
                room -= 1
                size += len(ending)
            else:
                report.settled.append(ending)
                room -= _SETTLEMENT_WEIGHT
                size += len(ending.history or "")
        self._pace.finished(len(reported), run_time)
        report.progress = self._host.take_progress()  # last, so a job's progress goes no later than its end
        return report, reported
