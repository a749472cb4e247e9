"""The pages of schedules, and the action that pauses, resumes, runs or removes one."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

from treadle.app import App
from treadle.model.schedules import ScheduleInfo
from treadle.web.dashboard.views import Done, View, Views, refuse_repeat, unchanged
from treadle.web.dashboard.wording import named
from treadle.web.replies import to_json
from treadle.web.schemas import Count, Name

routes = Views()


class Change(Struct):
    """The form that changes a schedule.

    `version` identifies the definition that was shown. `request_id` shows when a browser sends the same form twice.
    """

    verb: Literal["pause", "resume", "run_now", "remove"]
    schedule: Name
    version: str | None = None
    request_id: Name | None = None


@routes.page("/schedules")
def schedules(app: App, offset: Count = 0) -> View:
    return {"schedules": app.schedules.list(), "offset": offset, "form_fields": _form_fields}


@routes.page("/schedule")
def schedule(app: App, name: Name) -> View:
    return {"schedule": app.schedules.get(name), "form_fields": _form_fields}


@routes.action("/schedules/change")
def change_schedule(app: App, form: Change) -> Done:
    current = app.schedules.get(form.schedule)
    subject = named("schedule", current.name)
    if form.version not in (None, _version(current)):
        return unchanged("It has been replaced since it was shown.")
    match form.verb:
        case "pause":
            if current.paused:
                return unchanged("It was already paused.")
            app.schedules.pause(current.name)
            return Done(f"Paused {subject}.")
        case "resume":
            if not current.paused:
                return unchanged("It was not paused.")
            app.schedules.resume(current.name)
            return Done(f"Resumed {subject}.")
        case "run_now":
            return _run_now(app, form)
        case "remove":
            if not app.schedules.remove(current.name):
                return unchanged("It was already gone.", "/schedules")
            return Done(f"Removed {subject}.", "/schedules")


def _run_now(app: App, form: Change) -> Done:
    if refusal := refuse_repeat(app, form.request_id):
        return refusal
    job = app.schedules.run_now(form.schedule)
    if not job.created:
        return unchanged(f"Its last run, {named('job', job.id)}, has not finished.")
    return Done(f"Enqueued {named('job', job.id)}.")


def _form_fields(schedule: ScheduleInfo) -> dict[str, str]:
    return {"schedule": schedule.name, "version": _version(schedule)}


def _version(schedule: ScheduleInfo) -> str:
    """A digest of what the schedule runs, and when."""
    definition = [schedule.task, schedule.queue, schedule.when, schedule.args, schedule.kwargs, schedule.jobs]
    return sha256(to_json(definition)).hexdigest()[:16]
