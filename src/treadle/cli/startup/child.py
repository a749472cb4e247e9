"""What each process of `treadle worker` is started from. It loads no Click or Rich."""

import os

from msgspec import Struct

from treadle.cli.startup.logs import LogFormat, set_up_logging
from treadle.cli.startup.target import Target, load_app
from treadle.worker.settings import Settings
from treadle.worker.telemetry.identity import Identity
from treadle.worker.worker import Worker


class WorkerRecipe(Struct, frozen=True):
    folder: str
    target: Target
    log_level: str
    log_format: LogFormat
    settings: Settings
    identity: Identity

    def __call__(self) -> Worker:
        os.chdir(self.folder)  # The supervisor's own import of the app may have left another.
        app = load_app(*self.target)
        set_up_logging(self.log_level, self.log_format)
        return Worker(app.client, app.registry, self.settings, self.identity)
