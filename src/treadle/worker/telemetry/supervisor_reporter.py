"""Reports a supervisor and its children as one worker, and passes commands on to the supervisor."""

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
    """Sends the heartbeat and stores the log of a supervisor.

    It runs in the supervisor's process, so the worker stays listed and takes commands even if a job holds the GIL.
    """

    def __init__(self, supervisor: Supervisor, identity: Identity, engine: Engine) -> None:
        assert identity.supervisor
        name = new_session() if identity.id else identity.supervisor
        self._supervisor = supervisor
        self._thread = thread = PeriodicThread()
        self._logs = LogBuffer(engine.logs, thread, name, identity.supervisor, self.settings.keep.seconds)
        heartbeat = Heartbeat(engine.maps, name, identity, self)
        thread.add(self._logs.flush, heartbeat.beat)
        thread.on_stop = heartbeat.report_stopped
        supervisor.on_exit = heartbeat.count_exited

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Capture logs and send heartbeats for the length of the `with` block."""
        with captured_by(self._logs):
            try:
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
        return [process for child in list(self._supervisor.children) for process in child.status.described]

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
