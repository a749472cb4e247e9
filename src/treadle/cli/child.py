"""What each process of `treadle worker` is started from. It loads no Typer or Rich."""

import logging

from msgspec import Struct

from treadle.cli.target import load_app
from treadle.worker.settings import Settings
from treadle.worker.worker import Worker


def set_up_logging(level: str) -> None:
    """Unless the app has set logging up its own way."""
    logging.basicConfig(
        level=level.upper(), format="%(asctime)s %(levelname)s [%(process)d] %(name)s: %(message)s"
    )


class WorkerRecipe(Struct, frozen=True):
    target: str
    url: str | None
    namespace: str | None
    log_level: str
    settings: Settings

    def __call__(self) -> Worker:
        app = load_app(self.target, self.url, self.namespace)
        set_up_logging(self.log_level)
        return Worker(app.client, app.registry, self.settings)
