"""Streams; stopping and restarting them."""

from typing import Literal

from msgspec import Struct

from treadle.app import App
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.schemas import Count, Name

routes = Views()


class Change(Struct):
    verb: Literal["stop", "restart"]
    stream: Name


@routes.page("/streams")
def streams(app: App, offset: Count = 0) -> View:
    return {"streams": app.streams(), "offset": offset}


@routes.action("/streams/change")
def change_stream(app: App, form: Change) -> Done:
    stream = app.stream_named(form.stream)
    state = stream.info().state
    if (form.verb == "stop") != (state in ("pending", "running")):
        return unchanged(f"{stream.name} is already {state}.")
    if form.verb == "stop":
        stream.stop()
        return Done(f"Stopped {stream.name}.")
    stream.restart()
    return Done(f"Restarted {stream.name}.")
