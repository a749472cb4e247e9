"""Joins Treadle's own routes and the compatibility routes into the app that users mount."""

from collections.abc import Iterable

from starlette.applications import Starlette

from treadle.app import App
from treadle.compat.routes.tasks import FullSite
from treadle.web.access import Access, Auth
from treadle.web.application import assemble


def create_app(
    app: App,
    *,
    token: str | None = None,
    read_token: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
    auth: Auth | None = None,
) -> Starlette:
    """Return the HTTP API and the dashboard of `app` as an ASGI app, to serve or to mount under any prefix.

    Every caller needs the token, which is `token`, or else $TREADLE_TOKEN, or else one that is generated and logged.
    `read_token`, or else $TREADLE_READ_TOKEN, is a second token, whose holders can see everything and change nothing.

    To use your own login in place of the tokens, pass `auth`: a function that takes the request and returns True,
    "read" or False. It can also return a pair, such as `(True, "ada")`, whose name is logged with each change.
    """
    return assemble(FullSite(app, Access(app, token, allowed_hosts, auth, read_token=read_token)))
