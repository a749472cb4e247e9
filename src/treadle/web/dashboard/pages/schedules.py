"""Schedules; pausing, resuming, running and removing them."""

from typing import Literal

from msgspec import Struct

from treadle.app import App
from treadle.web.dashboard.views import Done, View, Views
from treadle.web.schemas import Count, Name

routes = Views()


class Change(Struct):
    verb: Literal["pause", "resume", "run_now", "remove"]
    schedule: Name


@routes.page("/schedules")
def schedules(app: App, offset: Count = 0) -> View:
    return {"schedules": app.schedules.list(), "offset": offset}


@routes.page("/schedule")
def schedule(app: App, name: Name) -> View:
    return {"schedule": app.schedules.get(name)}


@routes.action("/schedules/change")
def change_schedule(app: App, form: Change) -> Done:
    match form.verb:
        case "pause":
            return Done(f"Paused {app.schedules.pause(form.schedule).name}.")
        case "resume":
            return Done(f"Resumed {app.schedules.resume(form.schedule).name}.")
        case "run_now":
            job = app.schedules.run_now(form.schedule)
            return Done(
                f"Enqueued {job.id}." if job.created else f"Its last run, {job.id}, has not finished."
            )
        case "remove":
            app.schedules.remove(form.schedule)
            return Done(f"Removed {form.schedule}.", "/schedules")
