"""What the parts of one worker have in common."""

from msgspec import Struct

from treadle.engines.protocol import Engine
from treadle.tasks.registry import Registry
from treadle.worker.clock import Clock
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.paused_lanes import PausedLanes
from treadle.worker.execution.run import Run
from treadle.worker.execution.slots import Slots
from treadle.worker.settings import Settings
from treadle.worker.telemetry.prints import PrintCapture


class WorkerContext(Struct, frozen=True):
    """The store, the app's declarations and the resources of one worker. `session` is its name in the store."""

    engine: Engine
    registry: Registry
    settings: Settings
    session: str
    clock: Clock
    slots: Slots
    loop: Loop
    paused_lanes: PausedLanes
    held_tags: set[str] = set()  # the tags that are being cancelled, whose jobs must not start
    prints: PrintCapture | None = None  # only under `treadle worker`, which has its process to itself

    def is_held(self, run: Run) -> bool:
        """Whether a claimed job must not start, because its tag is being cancelled or its lane has been paused."""
        if self.held_tags and any(not self.held_tags.isdisjoint(tags) for tags in run.item_tags):
            return True
        return self.paused_lanes.holds(run)
