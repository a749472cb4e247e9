"""Reports a supervisor and its children as one worker."""

from collections.abc import Iterator
from contextlib import contextmanager

from treadle.engines.protocol import Engine
from treadle.worker.settings import new_session
from treadle.worker.supervision.supervisor import Supervisor
from treadle.worker.telemetry.capture import captured_by
from treadle.worker.telemetry.heartbeat import Heartbeat
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.logs import LogBuffer
from treadle.worker.telemetry.periodic import PeriodicThread

_TIME_TO_FINISH = 1.0


@contextmanager
def reporting_on(supervisor: Supervisor, identity: Identity, engine: Engine) -> Iterator[None]:
    """Send a supervisor's heartbeat and store its log, for the length of the `with` block.

    This runs in the supervisor's process, so the worker stays listed and takes commands even if a job holds the GIL.
    """
    assert identity.supervisor
    name, thread = new_session() if identity.id else identity.supervisor, PeriodicThread()
    logs = LogBuffer(engine.logs, thread, name, identity.supervisor, supervisor.settings.keep.seconds)
    heartbeat = Heartbeat(engine.maps, name, identity, supervisor, lambda: supervisor.condition.current)
    thread.add(logs.flush, heartbeat.beat)
    thread.on_stop = heartbeat.report_stopped
    supervisor.on_exit = heartbeat.count_exited
    with captured_by(logs):
        try:
            thread.start()
            yield
        finally:
            thread.stop(_TIME_TO_FINISH)
