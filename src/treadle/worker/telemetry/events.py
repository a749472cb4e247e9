"""Publishes the events of a worker and its jobs. While nobody listens, it does no work for any job."""

import math
import threading
from collections import deque
from collections.abc import Iterable
from itertools import count
from operator import attrgetter

from msgspec import json

from treadle.client.events import publish
from treadle.client.reads import read_jobs
from treadle.engines import ops
from treadle.engines.primitives import StoredEvent, WriteId
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Settlement
from treadle.model.fleet import EventKind
from treadle.model.jobs import Progress, State
from treadle.model.text import cut
from treadle.policy.history import last_entry
from treadle.worker.clock import Clock
from treadle.worker.dispatch.claimed import ClaimedJobs, Outcomes
from treadle.worker.execution.run import Ended, Ending, Revoked, Run

_FLUSH_EVERY = 0.02
_MAX_BUFFERED = 100_000
_EVENTS_AT_ONCE = 500
_MAX_ERROR = 500


class EventPublisher:
    """Buffers events, and publishes them in batches.

    A job's outcome is published only after the store has recorded it, so a listener can read the result at once.
    """

    def __init__(self, engine: Engine, session: str, clock: Clock, claimed: ClaimedJobs) -> None:
        self.enabled = False
        self._engine = engine
        self._session = session
        self._clock = clock
        self._claimed = claimed
        self._lock = threading.Lock()
        self._seen_started: set[Run] = set()
        self._buffer: deque[StoredEvent] = deque(maxlen=_MAX_BUFFERED)
        self._maybe_cancelled: set[int] = set()
        self._lost_some = self._was_stale = False
        self._write_ids = (WriteId(f"{session}/events", number) for number in count(1))

    def set_enabled(self, enabled: bool, ended: Ended) -> None:
        """Record whether anybody listens. Jobs that have already started get no `started` event."""
        with self._lock:
            self.enabled = enabled
            runs = (*self._claimed.runs.values(), *(run for run, _, _ in ended))
            self._seen_started = {run for run in runs if enabled and run.started}

    def add_worker_event(self, kind: EventKind) -> None:
        self._buffer.append(StoredEvent(kind, round(self._clock.now() * MICRO), worker=self._session))

    def exchanged(self, outcomes: Outcomes, stale: bool) -> None:
        """Buffer the events of the progress and outcomes that an exchange has just stored.

        In a `stale` exchange or the next one, the store may have ignored an outcome because the job had been
        cancelled. `flush` checks those jobs before it publishes their events.
        """
        with self._lock:
            just_ended = {run.key: run for run, _, _ in outcomes.ended}
            self._add_starts(just_ended.values())
            for run in outcomes.progressed:
                if not isinstance(run.stop_reason, Revoked):
                    self._add_starts([run])
                    event = self._add(EventKind.PROGRESS, run, self._clock.now() - self._clock.offset)
                    event.progress = json.decode(outcomes.report.progress[run.key], type=Progress)
            for run, ending, took in outcomes.ended:
                self._add_outcome(run, ending, took)
            if stale or self._was_stale:
                self._maybe_cancelled.update(just_ended)
            self._was_stale = stale

    def flush(self) -> float:
        """Publish the buffered events. Returns the seconds until the next flush."""
        with self._lock:
            if self.enabled:
                self._add_starts(list(self._claimed.runs.values()))
            self._lost_some |= len(self._buffer) == _MAX_BUFFERED
            events = [self._buffer.popleft() for _ in range(len(self._buffer))]
            to_check, self._maybe_cancelled = self._maybe_cancelled, set()
        if events:
            if self._lost_some:
                events.insert(0, StoredEvent(EventKind.MISSED, events[0].time))
            self._lost_some = self.enabled  # If a call below fails, the next flush reports the gap.
            events = self._without_cancelled(events, to_check) if to_check else events
            for start in range(0, len(events), _EVENTS_AT_ONCE):
                batch = events[start : start + _EVENTS_AT_ONCE]
                ops.run(publish(self._engine.logs, next(self._write_ids), batch))
            self._lost_some = False
        return _FLUSH_EVERY if self.enabled else math.inf

    def _without_cancelled(self, events: list[StoredEvent], keys: set[int]) -> list[StoredEvent]:
        records = ops.run(read_jobs(self._engine, list(keys)))
        cancelled = {record.key for record in records if record.state is State.CANCELLED}
        return [event for event in events if event.key not in cancelled]

    def _add_starts(self, runs: Iterable[Run]) -> None:
        new = [run for run in runs if run.started and run not in self._seen_started]
        for run in sorted(new, key=attrgetter("started")):
            self._seen_started.add(run)
            self._add(EventKind.STARTED, run, run.started)

    def _add_outcome(self, run: Run, ending: Ending, took: float) -> None:
        self._seen_started.discard(run)
        if isinstance(run.stop_reason, Revoked):
            return
        if type(ending) is not Settlement:
            self._add(EventKind.COMPLETED, run, run.started + took)
        elif ending.history:
            if ending.state is State.CANCELLED:
                return  # The engine itself publishes each cancellation.
            kind = EventKind.FAILED if ending.state is State.FAILED else EventKind.RETRYING
            error = last_entry(ending.history).error
            self._add(kind, run, run.started + took).error = error and cut(error, _MAX_ERROR)

    def _add(self, kind: EventKind, run: Run, when: float) -> StoredEvent:
        time = round((when + self._clock.offset) * MICRO)
        alias, attempt = (run.details.alias, run.attempt) if run.details else (None, 1)
        event = StoredEvent(kind, time, run.line, run.key, 1, alias, self._session, attempt)
        self._buffer.append(event)
        return event
