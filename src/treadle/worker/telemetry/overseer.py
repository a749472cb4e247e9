"""Reports a supervisor and its children as one worker, and passes orders on to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from treadle.engines.protocol import Engine
from treadle.model.fleet import ProcessInfo
from treadle.worker.settings import Settings, new_session
from treadle.worker.supervision.supervisor import Supervisor
from treadle.worker.telemetry.capture import captured_by
from treadle.worker.telemetry.chores import Chores
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.logbook import Logbook
from treadle.worker.telemetry.member import Member

_TIME_TO_FINISH = 1.0


class Overseer:
    """It works from outside the children's GIL, so a worker is listed and obeys whatever its jobs do."""

    def __init__(self, supervisor: Supervisor, identity: Identity, engine: Engine) -> None:
        assert identity.supervisor
        name = new_session() if identity.id else identity.supervisor
        self._supervisor = supervisor
        self._logbook = Logbook(engine.journals, name, identity.supervisor, self.settings.keep.seconds)
        member = Member(engine.roster, name, identity, self, supervised=True)
        self._chores = Chores([self._logbook.store, member.check_in], member.sign_off)
        self._logbook.on_first_line = lambda: self._chores.hurry(self._logbook.store)
        supervisor.on_exit = member.count_departed

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            with captured_by(self._logbook):
                self._chores.start()
                yield
        finally:
            self._chores.stop(_TIME_TO_FINISH)

    @property
    def settings(self) -> Settings:
        return self._supervisor.settings

    @property
    def stopping(self) -> bool:
        return self._supervisor.stopping

    def describe(self) -> list[ProcessInfo]:
        return [process for child in list(self._supervisor.children) for process in child.pulse.described]

    def obey(self, order: str, value: int) -> None:
        if self.stopping:
            return
        match order:
            case "stop":
                self._supervisor.stop()
            case "restart":
                self._supervisor.restart()
            case "processes":
                self._supervisor.scale(value)
            case "concurrency":
                self._supervisor.resize(value)
