"""Queues and their tasks; pausing, resuming and purging."""

from typing import Literal

from msgspec import Struct

from treadle.app import App
from treadle.model.jobs import State
from treadle.model.text import counted
from treadle.web.dashboard.views import PAGE_SIZE, Done, View, Views
from treadle.web.schemas import Count, Name

routes = Views()


class Change(Struct):
    verb: Literal["pause", "resume", "purge"]
    queue: Name


@routes.page("/queues")
def queues(app: App, offset: Count = 0) -> View:
    listed = app.queues()
    waiting = [each.name for each in listed[offset : offset + PAGE_SIZE] if each.counts[State.PENDING]]
    return {"queues": listed, "offset": offset, "waits": app.stats.oldest_waits(waiting) if waiting else {}}


@routes.page("/queue")
def queue(app: App, name: Name, offset: Count = 0) -> View:
    """A task is listed for as long as it has jobs or statistics."""
    info, none = app.queue(name).info(), dict.fromkeys(State, 0)
    stats = {each.task: each for each in app.stats.totals() if each.queue == name}
    tasks = [(task, info.tasks.get(task, none), stats.get(task)) for task in sorted({*info.tasks, *stats})]
    return {"queue": info, "tasks": tasks, "offset": offset}


@routes.action("/queues/change")
def change_queue(app: App, form: Change) -> Done:
    chosen = app.queue(form.queue)
    match form.verb:
        case "pause":
            chosen.pause()
            return Done(f"Paused {chosen.name}. Its running jobs will finish.")
        case "resume":
            chosen.resume()
            return Done(f"Resumed {chosen.name}.")
        case "purge":
            return Done(f"Deleted {counted(chosen.purge(), 'job')} from {chosen.name}.")
