"""Counts and times a worker's attempts, and adds them to the store's ledgers."""

import math
import threading
from collections import defaultdict, deque

from treadle.engines import ops
from treadle.engines.records import MICRO, Settlement, created_at
from treadle.engines.reporting import Addition, Ledgers
from treadle.model.jobs import Outcome, State
from treadle.policy import stats
from treadle.policy.history import last_entry
from treadle.policy.stats import Row
from treadle.worker.clock import StoreClock
from treadle.worker.execution.run import Ended

_FOLD_AFTER = 1000  # attempts for each line: sorting more at once costs more for each
_STORE_EVERY = 1.0
_ROWS_AT_ONCE = 100
_COUNTED_AS = {Outcome.POSTPONED: "postponed", Outcome.INTERRUPTED: "interrupted"}


def outcome_of(settlement: Settlement) -> str:
    """Its name in `OutcomeCounts`."""
    if settlement.state is State.FAILED:
        return "failed"
    if settlement.history is None:
        return "interrupted"
    return _COUNTED_AS.get(last_entry(settlement.history).outcome or Outcome.LOST, "retried")


class MetricsRecorder:
    """While the store refuses, it holds one row for each queue and task, however many jobs run."""

    def __init__(self, ledgers: Ledgers, session: str, clock: StoreClock) -> None:
        self.completed = self.failed = 0
        self.uncounted = deque[Ended]()
        self._ledgers = ledgers
        self._session = session
        self._clock = clock
        self._lock = threading.Lock()
        self._times: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        self._setbacks: dict[str, list[str]] = defaultdict(list)
        self._unfolded = 0
        self._rows: dict[str, Row] = {}
        self._unsent: list[Addition] = []
        self._sent = 0

    def catch_up(self) -> float:
        """A callback."""
        while self.uncounted:
            self.count(self.uncounted.popleft())
        return math.inf

    def count(self, ended: Ended) -> None:
        """This loop is all that a plain job pays for reporting."""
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
                    self._setbacks[line].append(outcome_of(ending))
                run_times.append(took)
                if (details := run.details) is None:
                    wait_times.append(run.started + offset - run.key * 1e-6)
                else:
                    created = created_at(run.key, details) / MICRO
                    since = stats.waiting_since(created, (details.due or 0) / MICRO, details.history)
                    wait_times.append(run.started + offset - since)
            self.completed += completed
            self._unfolded += len(ended)
            if self._unfolded >= _FOLD_AFTER * len(self._times):
                self._fold()

    def _fold(self) -> None:
        for line, (run_times, wait_times) in self._times.items():
            if run_times:
                setbacks = self._setbacks[line]
                counts = {name: setbacks.count(name) for name in stats.OUTCOMES}
                counts["completed"] = len(run_times) - len(setbacks)
                row = stats.make_row(counts.values(), run_times, wait_times)
                self._rows[line] = stats.add_rows((row, self._rows.get(line, stats.EMPTY)))
        self._times.clear()
        self._setbacks.clear()
        self._unfolded = 0

    def flush(self) -> float:
        """A callback."""
        self._send()  # what an error left over goes first, unchanged, so that the store can know it again
        with self._lock:
            self._fold()
            rows, self._rows = self._rows, {}
        if rows:
            now, total = int(self._clock.now()), stats.add_rows(rows.values())
            self._unsent = [
                *(
                    Addition(str(step), str(now // step * step), total, span * MICRO)
                    for step, span in stats.SPANS.items()
                ),
                *(Addition(stats.TOTALS, line, row, stats.TOTALS_KEPT * MICRO) for line, row in rows.items()),
            ]
            self._send()
        return _STORE_EVERY

    def _send(self) -> None:
        while self._unsent:
            ops.run(self._ledgers.add(self._session, self._sent + 1, self._unsent[:_ROWS_AT_ONCE]))
            self._sent += 1
            del self._unsent[:_ROWS_AT_ONCE]
