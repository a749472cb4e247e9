"""Builds the worker in each process of `treadle worker`. It loads no Click or Rich."""

import os

from msgspec import Struct

from treadle.cli.startup.logs import LogFormat, set_up_logging
from treadle.cli.startup.target import Target, load_app
from treadle.worker.settings import Settings
from treadle.worker.telemetry.identity import Identity
from treadle.worker.worker import Worker


class WorkerRecipe(Struct, frozen=True):
    """All that a child process needs to build its worker. The supervisor sends it, and the child calls it."""

    folder: str
    target: Target
    log_level: str
    log_format: LogFormat
    settings: Settings
    identity: Identity

    def __call__(self) -> Worker:
        os.chdir(self.folder)  # The supervisor's own import of the app may have changed the directory.
        app = load_app(*self.target)
        set_up_logging(self.log_level, self.log_format)
        return Worker(app.client, app.registry, self.settings, self.identity)
