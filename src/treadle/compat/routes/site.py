"""Adds the compatibility routes to a site."""

from treadle.app import App
from treadle.compat.adapter import TaskAdapter
from treadle.compat.routes import dataminer, tasks
from treadle.web.access import Access


class FullSite(tasks.TaskSite):
    """A site that serves the compatibility routes too. A Service passes its own `adapter`."""

    extra_routes = (tasks.routes, tasks.system_routes, dataminer.routes)

    def __init__(self, app: App, access: Access, adapter: TaskAdapter | None = None) -> None:
        super().__init__(app, access)
        self.tasks = adapter or TaskAdapter(app)
