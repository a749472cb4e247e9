"""What every route is given."""

from collections.abc import Callable

from treadle.app import App
from treadle.web.access import Access
from treadle.web.catalog import Catalog
from treadle.web.simple.fleet import tasks_of_fleet
from treadle.web.simple.tasks import Tasks


class Site:
    """`problems` says what is wrong with this process's workers.

    `closing` is set when our own server begins to stop, so that long responses end themselves.
    """

    def __init__(
        self, app: App, access: Access, tasks: Tasks | None = None, problems: Callable[[], list[str]] = list
    ) -> None:
        self.app = app
        self.access = access
        self.catalog = Catalog(app)
        self.tasks = tasks or tasks_of_fleet(app)
        self.problems = problems
        self.closing = False
