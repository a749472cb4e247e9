"""Counts and times a worker's attempts, and adds the figures to the store's counters."""

import threading
from collections import Counter, defaultdict

from treadle.client.backlogs import ready_since
from treadle.engines.primitives import Counters, Increment
from treadle.engines.records import MICRO, Settlement
from treadle.model.jobs import Outcome, State
from treadle.policy import stats
from treadle.policy.history import last_entry
from treadle.policy.stats import Row
from treadle.worker.clock import Clock
from treadle.worker.execution.run import Ended
from treadle.worker.telemetry.writes import WriteQueue

_AGGREGATE_AFTER = 1000  # Attempts for each queue and task. Sorting more at once costs more for each attempt.
_FLUSH_EVERY = 1.0
_ROWS_AT_ONCE = 100
_COUNTED_AS = {Outcome.POSTPONED: "postponed", Outcome.INTERRUPTED: "interrupted"}
_MISHAPS: dict[Outcome | None, str] = {Outcome.TIMED_OUT: stats.TIMEOUTS, Outcome.LOST: stats.CRASHES}


def outcome_of(settlement: Settlement) -> str:
    """Return the field of `OutcomeCounts` that counts an attempt which did not complete."""
    if settlement.state is State.FAILED:
        return "failed"
    if settlement.history is None:
        return "interrupted"
    return _COUNTED_AS.get(last_entry(settlement.history).outcome or Outcome.LOST, "retried")


class MetricsRecorder:
    """Aggregates attempts into one row of counts and histograms for each queue and task, until `flush` stores them.

    So its memory stays bounded while the store refuses writes, however many jobs run.
    """

    def __init__(self, counters: Counters, session: str, clock: Clock) -> None:
        self.completed = self.failed = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._times: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        self._other_outcomes: dict[str, list[str]] = defaultdict(list)
        self._mishaps = Counter[tuple[str, str]]()  # by table and line
        self._unaggregated = 0
        self._rows: dict[str, Row] = {}
        self._writes = WriteQueue[Increment](session, lambda *write: counters.add(*write))

    def count(self, ended: Ended) -> None:
        """Record the outcome, run time and wait time of each attempt. This is all that telemetry costs a plain job."""
        offset, line, completed = self._clock.offset, "", len(ended)
        with self._lock:
            for run, ending, took in ended:
                if run.line is not line:
                    line = run.line
                    run_times, wait_times = self._times[line]
                if type(ending) is Settlement:
                    completed -= 1
                    self.failed += ending.state is State.FAILED
                    if not run.started:
                        continue
                    self._other_outcomes[line].append(outcome_of(ending))
                    if table := _MISHAPS.get(last_entry(ending.history or "").outcome):
                        self._mishaps[table, line] += 1
                run_times.append(took)
                if (details := run.details) is None:
                    wait_times.append(run.started + offset - run.created * 1e-6)
                else:
                    wait_times.append(run.started + offset - ready_since(run.created, details))
            self.completed += completed
            self._unaggregated += len(ended)
            if self._unaggregated >= _AGGREGATE_AFTER * len(self._times):
                self._aggregate()

    def _aggregate(self) -> None:
        """Turn the recorded times into histograms, and add those to the rows. The caller holds the lock."""
        for line, (run_times, wait_times) in self._times.items():
            if run_times:
                others = self._other_outcomes[line]
                counts = {name: others.count(name) for name in stats.OUTCOMES}
                counts["completed"] = len(run_times) - len(others)
                row = stats.make_row(counts.values(), run_times, wait_times)
                self._rows[line] = stats.add_rows((row, self._rows.get(line, stats.EMPTY)))
        self._times.clear()
        self._other_outcomes.clear()
        self._unaggregated = 0

    def flush(self) -> float:
        """Add the figures since the last flush to the store. Returns the seconds until the next flush."""
        self._writes.send()  # While the store refuses, new attempts keep adding to the same rows.
        with self._lock:
            self._aggregate()
            rows, self._rows = self._rows, {}
            mishaps, self._mishaps = self._mishaps, Counter()
        if rows:
            now, total = int(self._clock.now()), stats.add_rows(rows.values())
            increments = [Increment(stats.TOTALS, *each, stats.TOTALS_KEPT * MICRO) for each in rows.items()]
            increments += (
                Increment(*row, [count], stats.TOTALS_KEPT * MICRO) for row, count in mishaps.items()
            )
            for step, span in stats.SPANS.items():
                increments.append(Increment(str(step), str(now // step * step), total, span * MICRO))
            for start in range(0, len(increments), _ROWS_AT_ONCE):
                self._writes.batches.append(increments[start : start + _ROWS_AT_ONCE])
            self._writes.send()
        return _FLUSH_EVERY
