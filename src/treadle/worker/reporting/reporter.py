"""The one seam between a worker process and its reporting."""

from treadle.engines.protocol import Engine
from treadle.engines.records import Reply, Report
from treadle.worker.dispatcher import Dispatcher
from treadle.worker.outcomes import Outcomes
from treadle.worker.reporting.chores import Chores
from treadle.worker.reporting.meter import Meter

_STORE_EVERY = 1.0
_TIME_TO_FINISH = 2.0


class Reporter:
    """Reports for as long as its `with` block lasts."""

    def __init__(self, engine: Engine, outcomes: Outcomes, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._meter = Meter(engine.ledgers, outcomes)
        self._chores = Chores("treadle-reporter", [self._store_stats])

    def __enter__(self) -> None:
        self._dispatcher.on_exchange = self._exchanged
        self._chores.start()

    def __exit__(self, *_: object) -> None:
        self._chores.stop(_TIME_TO_FINISH)

    def _exchanged(self, report: Report, reply: Reply) -> None:
        """It runs on the dispatcher's thread, so it must never wait for the store."""
        if ended := self._dispatcher.holdings.reported:
            self._meter.count(ended)

    def _store_stats(self) -> float:
        self._meter.store()
        return _STORE_EVERY
