"""What every route is given."""

from treadle.app import App
from treadle.web.access import Access
from treadle.web.catalog import Catalog


class Site:
    """`closing` is set when our own server begins to stop, so that long responses end themselves."""

    def __init__(self, app: App, access: Access) -> None:
        self.app = app
        self.access = access
        self.catalog = Catalog(app)
        self.closing = False
