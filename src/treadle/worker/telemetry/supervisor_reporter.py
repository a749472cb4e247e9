"""Reports a supervisor and its children as one worker, and passes orders on to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from treadle.engines.protocol import Engine
from treadle.model.fleet import ProcessInfo
from treadle.worker.settings import Settings, new_session
from treadle.worker.supervision.supervisor import Supervisor
from treadle.worker.telemetry.capture import captured_by
from treadle.worker.telemetry.heartbeat import Heartbeat
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.logs import LogBuffer
from treadle.worker.telemetry.periodic import PeriodicThread

_TIME_TO_FINISH = 1.0


class SupervisorReporter:
    """It works from outside the children's GIL, so a worker is listed and obeys whatever its jobs do."""

    def __init__(self, supervisor: Supervisor, identity: Identity, engine: Engine) -> None:
        assert identity.supervisor
        name = new_session() if identity.id else identity.supervisor
        self._supervisor = supervisor
        self._logs = LogBuffer(engine.journals, name, identity.supervisor, self.settings.keep.seconds)
        heartbeat = Heartbeat(engine.roster, name, identity, self, supervised=True)
        self._thread = PeriodicThread([self._logs.flush, heartbeat.beat], heartbeat.report_stopped)
        self._logs.on_first_line = lambda: self._thread.run_soon(self._logs.flush)
        supervisor.on_exit = heartbeat.count_exited

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            with captured_by(self._logs):
                self._thread.start()
                yield
        finally:
            self._thread.stop(_TIME_TO_FINISH)

    @property
    def settings(self) -> Settings:
        return self._supervisor.settings

    @property
    def stopping(self) -> bool:
        return self._supervisor.stopping

    def describe(self) -> list[ProcessInfo]:
        return [process for child in list(self._supervisor.children) for process in child.pulse.described]

    def handle_command(self, command: str, value: int) -> None:
        if self.stopping:
            return
        match command:
            case "stop":
                self._supervisor.stop()
            case "restart":
                self._supervisor.restart()
            case "processes":
                self._supervisor.scale(value)
            case "concurrency":
                self._supervisor.resize(value)
