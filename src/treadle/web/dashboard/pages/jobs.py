"""The list of jobs, one job's page, and retrying, cancelling and deleting."""

from contextlib import suppress

from msgspec import Struct

from treadle.app import App
from treadle.client.client import APPLIES_TO, PAST_TENSE, Order, make_query
from treadle.client.logs import job_journal, read_log
from treadle.engines.ops import run
from treadle.engines.records import Action, Sort
from treadle.model.errors import InvalidOption, JobNotFound
from treadle.model.jobs import State
from treadle.model.text import counted
from treadle.web.dashboard.graph import lay_out
from treadle.web.dashboard.views import PAGE_SIZE, Done, View, Views
from treadle.web.schemas import Count, Name

routes = Views()

_MOST_IN_A_GRAPH = 100


class Filter(Struct, kw_only=True):
    state: State | None = None
    queue: Name | None = None
    task: Name | None = None


class Listing(Filter):
    sort: Sort = "created"
    order: Order = "desc"
    offset: Count = 0


class Change(Filter):
    """Of the jobs with these ids, or with `all` of all that match the filter."""

    verb: Action
    ids: list[Name] = []
    all: bool = False


class OneChange(Struct):
    verb: Action
    job: Name


@routes.page("/jobs")
def jobs(app: App, query: Listing) -> View:
    lines = [(queue.name, task, counts) for queue in app.queues() for task, counts in queue.tasks.items()]
    in_queue = [(task, counts) for queue, task, counts in lines if query.queue in (None, queue)]
    chosen = [counts for task, counts in in_queue if query.task in (None, task)]
    wanted = make_query(query.state, query.task, query.queue, query.sort, query.order)
    return {
        "query": query,
        "page": run(app.client.page(wanted, query.offset, PAGE_SIZE, with_args=False)),
        "counts": {state: sum(counts[state] for counts in chosen) for state in State},
        "queues": sorted({queue for queue, _, _ in lines}),
        "tasks": sorted({task for task, _ in in_queue}),
        "verbs": _verbs_for(query.state),
    }


@routes.page("/job")
def job(app: App, id: str = "") -> View:
    handle = app.job(id)
    info, workflow = handle.info(), handle.workflow(_MOST_IN_A_GRAPH)
    return {
        "job": info,
        "limits": app.queue(info.queue).info().limits.get(info.task),
        "workflow": workflow,
        "graph": lay_out(workflow, info.id) if len(workflow) > 1 else None,
        "cut_short": len(workflow) == _MOST_IN_A_GRAPH,
        "verbs": _verbs_for(info.state),
        # Not `handle.logs()`, which waits for late lines: the next refresh brings those.
        "lines": run(read_log(app.client.engine.journals, job_journal(handle.key))),
    }


@routes.action("/jobs/change")
def change_jobs(app: App, form: Change) -> Done:
    """A job that has left the state that the user saw it in is left alone."""
    if form.verb not in _verbs_for(form.state):
        raise InvalidOption(f"You cannot {form.verb} a {form.state} job.")
    if form.all:
        if form.state is None:
            raise InvalidOption(f"Choose a state before you {form.verb} every job.")
        changed = run(app.client.change_all(form.verb, make_query(form.state, form.task, form.queue)))
        return Done(f"{PAST_TENSE[form.verb]} {counted(changed, 'job')}.")
    keys = []
    for id in form.ids:
        with suppress(JobNotFound):
            keys.append(app.job(id).key)
    changed = run(app.client.change(form.verb, keys, [form.state] if form.state else None))
    rest = f" Left {len(form.ids) - changed:,} that it does not apply to." if changed < len(form.ids) else ""
    return Done(f"{PAST_TENSE[form.verb]} {counted(changed, 'job')}.{rest}")


@routes.action("/job/change")
def change_job(app: App, form: OneChange) -> Done:
    if not run(app.client.change(form.verb, [app.job(form.job).key])):
        return Done("The job had already moved on, so nothing was changed.")
    return Done(f"{PAST_TENSE[form.verb]} the job.", "/jobs" if form.verb == "delete" else None)


def _verbs_for(state: State | None) -> list[Action]:
    return [verb for verb in PAST_TENSE if state is None or state in APPLIES_TO[verb]]
