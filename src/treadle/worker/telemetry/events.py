"""Tells listeners what a worker's jobs do. While nobody listens, it is never called for a job."""

import math
import threading
from collections import deque
from collections.abc import Iterable
from operator import attrgetter

from msgspec import json

from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Report, Settlement
from treadle.engines.reporting import Notice
from treadle.model.fleet import EventKind
from treadle.model.jobs import Progress, State
from treadle.model.text import cut
from treadle.policy.history import last_entry
from treadle.worker.clock import StoreClock
from treadle.worker.dispatch.claimed import Holdings
from treadle.worker.execution.run import Ended, Ending, Revoked, Run

_TELL_EVERY = 0.02
_MAX_HELD = 100_000
_NOTICES_AT_ONCE = 500
_MAX_ERROR = 500


class EventPublisher:
    """An ending is told only after the store has recorded it, so a listener can read the result at once."""

    def __init__(self, engine: Engine, session: str, clock: StoreClock, holdings: Holdings) -> None:
        self.enabled = False
        self._engine = engine
        self._session = session
        self._clock = clock
        self._holdings = holdings
        self._lock = threading.Lock()
        self._begun: set[Run] = set()
        self._held: deque[Notice] = deque(maxlen=_MAX_HELD)
        self._doubted: set[int] = set()
        self._lost_some = self._was_stale = False

    def set_enabled(self, enabled: bool, ended: Ended) -> None:
        """Starts from before anybody listened are not news."""
        with self._lock:
            self.enabled = enabled
            runs = (*self._holdings.runs.values(), *(run for run, _, _ in ended))
            self._begun = {run for run in runs if enabled and run.started}

    def add_worker_event(self, kind: EventKind) -> None:
        self._held.append(Notice(kind, round(self._clock.now() * MICRO), worker=self._session))

    def exchanged(self, report: Report, ended: Ended, stale: bool) -> None:
        """In a `stale` exchange or the one after, a job that ended here may have been cancelled just before."""
        with self._lock:
            just_ended = {run.key: run for run, _, _ in ended}
            self._note_starts(just_ended.values())
            for key, progress in report.progress.items():
                if (run := just_ended.get(key) or self._holdings.runs.get(key)) and not isinstance(
                    run.stop_reason, Revoked
                ):
                    self._note_starts([run])
                    notice = self._note(EventKind.PROGRESS, run, self._clock.now() - self._clock.offset)
                    notice.progress = json.decode(progress, type=Progress)
            for run, ending, took in ended:
                self._note_end(run, ending, took)
            if stale or self._was_stale:
                self._doubted.update(just_ended)
            self._was_stale = stale

    def flush(self) -> float:
        """A callback."""
        with self._lock:
            if self.enabled:
                self._note_starts(list(self._holdings.runs.values()))
            self._lost_some |= len(self._held) == _MAX_HELD
            notices, doubted = [self._held.popleft() for _ in range(len(self._held))], self._doubted
            self._doubted = set()
        if notices:
            if self._lost_some:
                notices.insert(0, Notice(EventKind.MISSED, notices[0].time))
            self._lost_some = self.enabled  # unless all of the following goes well
            notices = self._without_cancelled(notices, doubted) if doubted else notices
            for start in range(0, len(notices), _NOTICES_AT_ONCE):
                ops.run(self._engine.feed.tell(notices[start : start + _NOTICES_AT_ONCE]))
            self._lost_some = False
        return _TELL_EVERY if self.enabled else math.inf

    def _without_cancelled(self, notices: list[Notice], doubted: set[int]) -> list[Notice]:
        records = ops.run(self._engine.peek(list(doubted)))
        cancelled = {record.key for record in records if record.state is State.CANCELLED}
        return [notice for notice in notices if notice.key not in cancelled]

    def _note_starts(self, runs: Iterable[Run]) -> None:
        for run in sorted(
            (run for run in runs if run.started and run not in self._begun), key=attrgetter("started")
        ):
            self._begun.add(run)
            self._note(EventKind.STARTED, run, run.started)

    def _note_end(self, run: Run, ending: Ending, took: float) -> None:
        self._begun.discard(run)
        if isinstance(run.stop_reason, Revoked):
            return
        if type(ending) is not Settlement:
            self._note(EventKind.COMPLETED, run, run.started + took)
        elif ending.history:
            if ending.state is State.CANCELLED:
                return  # The store itself tells of each cancellation.
            kind = EventKind.FAILED if ending.state is State.FAILED else EventKind.RETRYING
            error = last_entry(ending.history).error
            self._note(kind, run, run.started + took).error = error and cut(error, _MAX_ERROR)

    def _note(self, kind: EventKind, run: Run, when: float) -> Notice:
        time = round((when + self._clock.offset) * MICRO)
        alias, attempt = (run.details.alias, run.attempt) if run.details else (None, 1)
        self._held.append(notice := Notice(kind, time, run.line, run.key, 1, alias, self._session, attempt))
        return notice
