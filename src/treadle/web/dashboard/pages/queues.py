"""The pages of queues and their tasks, and the action that pauses, resumes or purges a queue."""

from typing import Literal

from treadle.app import App
from treadle.client.changes import cutoff_now
from treadle.client.client import make_query
from treadle.engines.ops import run
from treadle.model.jobs import UNSTARTED, State
from treadle.web.dashboard.pages.jobs import change_all
from treadle.web.dashboard.paging import PAGE_SIZE
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.dashboard.wording import named
from treadle.web.schemas import Count, Name

routes = Views()


Verb = Literal["pause", "resume", "purge"]


@routes.page("/queues")
def queues(app: App, offset: Count = 0) -> View:
    cutoff, listed = run(cutoff_now(app.client)), app.queues()
    waiting = [each.name for each in listed[offset : offset + PAGE_SIZE] if each.counts[State.PENDING]]
    waits = app.stats.oldest_waits(waiting) if waiting else {}
    return {"queues": listed, "offset": offset, "waits": waits, "cutoff": cutoff}


@routes.page("/queue")
def queue(app: App, name: Name, offset: Count = 0) -> View:
    """Show one queue. A task is listed for as long as it has jobs or statistics."""
    cutoff = run(cutoff_now(app.client))
    info, none = app.queue(name).info(), dict.fromkeys(State, 0)
    stats = {each.task: each for each in app.stats.totals() if each.queue == name}
    tasks = [(task, info.tasks.get(task, none), stats.get(task)) for task in sorted({*info.tasks, *stats})]
    return {"queue": info, "tasks": tasks, "offset": offset, "cutoff": cutoff}


@routes.action("/queues/change")
def change_queue(app: App, verb: Verb, queue: Name, cutoff: str | None = None) -> Done:
    """Pause, resume or purge a queue. A purge leaves the jobs that have arrived since the page's `cutoff`."""
    chosen, subject = app.queue(queue), named("queue", queue)
    match verb:
        case "pause":
            if chosen.is_paused():
                return unchanged("It was already paused.")
            chosen.pause()
            return Done(f"Paused {subject}. Its running jobs will finish.")
        case "resume":
            if not chosen.is_paused():
                return unchanged("It was not paused.")
            chosen.resume()
            return Done(f"Resumed {subject}.")
        case "purge":
            return change_all(app, "delete", make_query(UNSTARTED, None, queue), cutoff, f" from {subject}")
