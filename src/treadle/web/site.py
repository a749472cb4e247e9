"""The state that one server's routes share."""

from collections.abc import Callable

from treadle.app import App
from treadle.web.access import Access
from treadle.web.catalog import Catalog
from treadle.web.routing import Routes


class Site:
    """The app and the settings that one server's routes share.

    `problems` says what is wrong with this process's workers. `closing` is set when Treadle's own server begins to
    stop, so that long responses can end. A subclass names more routes to serve in `extra_routes`.
    """

    extra_routes: tuple[Routes, ...] = ()

    def __init__(self, app: App, access: Access) -> None:
        self.app = app
        self.access = access
        self.catalog = Catalog(app)
        self.problems: Callable[[], list[str]] = list
        self.closing = False
