"""The list of streams, and the action that stops or restarts one."""

from typing import Literal

from treadle.app import App
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.dashboard.wording import named
from treadle.web.schemas import Count, Name

routes = Views()


@routes.page("/streams")
def streams(app: App, offset: Count = 0) -> View:
    return {"streams": app.streams(), "offset": offset}


@routes.action("/streams/change")
def change_stream(app: App, verb: Literal["stop", "restart"], stream: Name) -> Done:
    chosen = app.stream_named(stream)
    state = chosen.info().state
    if (verb == "stop") != (state in ("pending", "running")):
        return unchanged(f"It is already {state}.")
    if verb == "stop":
        chosen.stop()
        return Done(f"Stopped {named('stream', stream)}.")
    chosen.restart()
    return Done(f"Restarted {named('stream', stream)}.")
