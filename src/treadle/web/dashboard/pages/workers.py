"""The fleet, one worker's page, and commands to workers."""

from typing import Literal

from msgspec import Struct

from treadle.app import App
from treadle.web.dashboard import wording
from treadle.web.dashboard.charts import Series, draw, sparkline
from treadle.web.dashboard.views import Done, View, Views
from treadle.web.schemas import Count, Name

routes = Views()


class Command(Struct):
    verb: Literal["restart", "stop", "scale", "unregister"]
    worker: Name
    processes: int | None = None
    concurrency: int | None = None


@routes.page("/workers")
def workers(app: App, offset: Count = 0) -> View:
    listed = sorted(app.workers(), key=lambda each: (not each.status.live, each.group or "", each.id))
    return {"workers": listed, "offset": offset, "sparkline": sparkline}


@routes.page("/worker")
def worker(app: App, id: Name) -> View:
    """`id` may also be that of one of its processes, as a job gives it."""
    info = app.fleet.worker(id)
    rates = Series("completed", "completed", [sample.rate for sample in info.history])
    times = [sample.time for sample in info.history]
    return {
        "worker": info,
        "chart": draw(times, [rates], wording.per_second),
        "lines": app.fleet.logs(info.id),
    }


@routes.action("/workers/change")
def command_worker(app: App, form: Command) -> Done:
    match form.verb:
        case "restart":
            app.fleet.restart(form.worker)
        case "stop":
            app.fleet.stop(form.worker)
        case "scale":
            app.fleet.scale(form.worker, processes=form.processes, concurrency=form.concurrency)
        case "unregister":
            app.fleet.unregister(form.worker)
            return Done(f"Unregistered {form.worker}.", "/workers")
    return Done(f"Told {form.worker} to {form.verb}.")
