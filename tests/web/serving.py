"""The API and the dashboard on a free loopback port."""

from contextlib import contextmanager

from treadle.compat.routes.tasks import FullSite
from treadle.web.access import Access
from treadle.web.server import Server


@contextmanager
def serving(app, port=0, **access):
    server = Server(FullSite(app, Access(app, bound_to="127.0.0.1", **access)), "127.0.0.1", port)
    server.start()
    try:
        yield server
    finally:
        server.stop()
