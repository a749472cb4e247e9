"""Builds the worker in each process of `treadle worker`. It loads no Click or Rich."""

import os

from treadle.cli.startup.logs import LogFormat, set_up_logging
from treadle.cli.startup.target import Target, load_app
from treadle.worker.settings import Settings
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.prints import PrintCapture
from treadle.worker.worker import Worker


def make_worker(
    folder: str, target: Target, log_level: str, log_format: LogFormat, settings: Settings, identity: Identity
) -> Worker:
    """Load the app and build its worker. The supervisor binds the arguments, and each child makes the call."""
    os.chdir(folder)  # If the supervisor had to import the app, that may have changed the directory.
    app = load_app(*target)
    formatter = set_up_logging(log_level, log_format)
    prints = PrintCapture(formatter if log_format == "json" else None)
    return Worker(app.client, app.registry, settings, identity, prints)
