"""The jobs that a worker holds, from their claim until their outcome goes into a report."""

import math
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
from treadle.worker.dispatch.lease import Lease
from treadle.worker.dispatch.prefetch import HAND_BACK_AFTER, Prefetch
from treadle.worker.execution.host import Host
from treadle.worker.execution.rates import CountedStart, Margins
from treadle.worker.execution.run import CRASHES_BEFORE_ISOLATION, Ended, Run
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.slots import Slots

_LONGEST_MIDDLEWARE = 2.0  # seconds that middleware is assumed to take before the function begins
_SETTLEMENT_WEIGHT = 3  # A settlement costs the store about as much as three completions.


class IncomingClaims(Struct, frozen=True):
    """The jobs from one exchange, with the tasks and gates that it asked for, and when it was sent and answered."""

    claims: Claims
    tasks: dict[str, Definition]
    gates: dict[str, Gate]
    sent: float
    received: float


class Outcomes(Struct, frozen=True):
    """A report, with the runs that it says have ended and those whose progress it holds."""

    report: Report
    ended: Ended
    progressed: list[Run]


class ClaimedJobs:
    """Turns claims into runs for the slots, and settled runs into reports.

    `runs` changes only under the dispatcher's lock. Other threads may read it, through a copy.
    """

    def __init__(
        self, slots: Slots, settler: Settler, host: Host, prefetch: Prefetch, margins: Margins, lease: Lease
    ) -> None:
        self.runs: dict[int, Run] = {}
        self.may_start = True  # false once the worker is stopping
        # How many jobs have been claimed, and how many of those never started.
        self.total = self.handed_back = 0
        # A job that is cancelled and retried can be claimed again while its first run is still stopping here. Its
        # second run waits in this dict, and the first run's outcome is never reported.
        self._second_runs: dict[int, Run] = {}
        self._incoming: IncomingClaims | None = None  # between `receive` and `start_incoming`
        self._slots = slots
        self._settler = settler
        self._host = host
        self._prefetch = prefetch
        self._margins = margins
        self._lease = lease

    @property
    def outcome_count(self) -> int:
        return len(self._settler.ended)

    @property
    def incoming_keys(self) -> list[int]:
        """The jobs that have been received, and are not in `runs` yet."""
        return self._incoming.claims.keys if self._incoming else []

    def receive(self, incoming: IncomingClaims) -> None:
        """Keep the jobs for `start_incoming`, so that the next exchange can be sent before that work is done."""
        self._incoming = incoming
        if not self.runs.keys().isdisjoint(incoming.claims.keys):
            self.start_incoming()  # Otherwise that exchange could report a first run's outcome as the second's.

    def start_incoming(self) -> None:
        """Start the jobs that have been received, if there are any."""
        incoming, self._incoming = self._incoming, None
        if incoming:
            self.start(incoming)

    def start(self, incoming: IncomingClaims) -> None:
        """Make a run of each job, and queue the runs for slots."""
        claims, host, received = incoming.claims, self._host, incoming.received
        tasks = {line: incoming.tasks[split_line(line)[1]] for line in set(claims.lines)}
        runs: dict[int, Run] = {}
        for key, line, body, created in zip(
            claims.keys, claims.lines, claims.bodies, claims.created, strict=True
        ):
            task = tasks[line]
            runs[key] = Run(
                key,
                line,
                body,
                created,
                host=host,
                definition=task,
                on_loop=task.is_async,
                claimed_at=received,
            )
        for key, details in claims.details.items():
            runs[key].details = details
        if any(task.name in self._margins for task in tasks.values()):
            self._note_counted_starts(runs.values(), incoming.gates, incoming.sent)
        if not self._lease.has_held_since(incoming.sent):  # Another worker may have these jobs by now.
            for run in runs.values():
                run.revoke()
        for key in self.runs.keys() & runs.keys():
            self._second_runs[key] = runs.pop(key)
        self.runs |= runs
        is_plain = not (claims.details or any(task.isolate or task.batch for task in tasks.values()))
        self._queue(list(runs.values()) if is_plain else self._isolate_and_batch(list(runs.values())))
        self.total += len(claims.keys)

    def _queue(self, runs: list[Run]) -> None:
        # A worker that is stopping may have seen that it held no jobs, and would then not wait for these. So the runs
        # must be in `self.runs` before this check: either the worker sees them there, or they go back.
        if self.may_start:
            self._slots.add(runs)
        else:
            self._settler.hand_back(*runs)

    def _note_counted_starts(self, runs: Iterable[Run], gates: dict[str, Gate], sent: float) -> None:
        # A batch counts as one start, but each of its items that has a lane counts too.
        batched: set[str] = set()
        for run in runs:
            task = run.definition
            if (gate := gates.get(run.task)) and (run.lane or run.line not in batched):
                run.counted_start = CountedStart.of(task, gate, run.lane, sent)
                if task.batch and not run.lane:
                    batched.add(run.line)

    def _isolate_and_batch(self, runs: list[Run]) -> list[Run]:
        """Mark the runs that need a child process, and join the items of batch tasks into batches."""
        for run in runs:
            if crashes := run.history.crashes if run.details and run.details.history else 0:
                self._prefetch.reset()  # If it crashes the worker again, few other jobs go down with it.
            if run.definition.isolate or (
                crashes >= CRASHES_BEFORE_ISOLATION and not run.definition.singleton
            ):
                run.isolated, run.on_loop = True, False
        if any(run.definition.batch for run in runs):
            runs, surplus = self._settler.batches.form(runs)
            self._settler.hand_back(*surplus)
        return runs

    def revoke(self, keys: Iterable[int]) -> None:
        """Stop the runs of jobs that the store no longer counts as this worker's."""
        for key in keys:
            self._second_runs.pop(key, None)
            if run := self.runs.get(key):
                run.revoke()

    def hand_back_prefetched(self, claimed_before: float = math.inf) -> None:
        """Give up the jobs that have no slot, if any was claimed before that time. Other workers can then have them."""
        if self._slots.has_late(claimed_before):
            self.start_incoming()  # Those must go back too, or they would start before the older jobs.
            self._settler.hand_back(*self._slots.take_surplus())
            self._prefetch.reset()

    def hand_back_unstarted(self) -> None:
        self._settler.hand_back(*self._slots.take_all())

    def may_hand_back(self, now: float) -> bool:
        """Whether any job may still go back, because it waits for a slot or may begin too late for its rate limit."""
        return bool(self._slots.ready) or any(
            run.counted_start and (not run.started or now < run.started + _LONGEST_MIDDLEWARE)
            for run in list(self.runs.values())
        )

    def take_outcomes(self) -> Outcomes:
        """Remove as many settled runs as fit in one report."""
        completed: dict[str, Completions] = defaultdict(Completions)
        report = Report(completed)
        settled, runs, second_runs = self._settler.ended, self.runs, self._second_runs
        room, size, run_time = MAX_BATCH_JOBS, 0, 0.0
        ended: Ended = []
        while settled and room > 0 and size < MAX_BATCH_BYTES:
            run, ending, took = each = settled.popleft()
            key = run.key
            ended.append(each)
            if second_runs and key in second_runs:  # The store would take this outcome for the second run's.
                runs[key] = second_runs.pop(key)
                self._queue(self._isolate_and_batch([runs[key]]))
                continue
            del runs[key]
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
                self.handed_back += not run.started
        self._prefetch.note_finished(len(ended), run_time)
        # Progress is taken last, so that no job's progress follows its end.
        report.progress = self._host.take_progress()
        known = runs | {run.key: run for run, _, _ in ended} if report.progress else {}
        return Outcomes(report, ended, [known[key] for key in report.progress if key in known])
