"""Exchanges on their way, and the reports that the store has yet to confirm."""

import time
from collections import deque

from msgspec import Struct

from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import Completions, Exchange, Reply, Report
from treadle.worker.execution.run import Ended


class Flight(Struct):
    turn: Exchange
    report: Report
    ended: Ended
    sent: float
    call: ops.Begun[Reply]


class Flights:
    """There is mostly one. A second follows it on the same connection, so the store takes them in order."""

    def __init__(self, engine: Engine, meanwhile: ops.Meanwhile) -> None:
        self.out: deque[Flight] = deque()
        self.owed: tuple[Report, Ended] | None = None  # it is being sent, or is to be sent again
        self._engine = engine
        self._meanwhile = meanwhile

    @property
    def can_follow(self) -> bool:
        return len(self.out) == 1 and self.out[0].call.under_way and self.out[0].turn.holding is None

    @property
    def unreported(self) -> bool:
        """Whether the store has yet to confirm how some jobs ended. Any thread may ask."""
        owed = self.owed
        return bool(owed and owed[1]) or any(flight.ended for flight in tuple(self.out))

    def send(self, turn: Exchange, report: Report, ended: Ended) -> None:
        sent, last = time.monotonic(), self.out[-1].call if self.out else None
        call = ops.Begun(self._engine.exchange(turn, report, self._meanwhile), last)
        self.out.append(Flight(turn, report, ended, sent, call))
        self.owed = None

    def land(self) -> tuple[Flight, Reply]:
        """The oldest, and its reply. After an error, all that were out are in doubt, and their reports are owed."""
        first = self.out[0]
        try:
            reply = first.call.finish()
        except BaseException:
            for later in list(self.out)[1:]:
                later.call.abandon()
                _add(first.report, later.report)
                first.ended += later.ended
            self.owed = first.report, first.ended
            self.out.clear()
            raise
        return self.out.popleft(), reply


def _add(report: Report, later: Report) -> None:
    for line, completions in later.completed.items():
        ours = report.completed.setdefault(line, Completions())
        ours.keys += completions.keys
        ours.results += completions.results
        ours.body_bytes += completions.body_bytes
    report.settled += later.settled
    report.progress |= later.progress
