"""The list of jobs, one job's page, and retrying, cancelling, deleting and signalling."""

from contextlib import suppress
from functools import partial

from msgspec import Struct, json, structs

from treadle.app import App
from treadle.client.actions import APPLIES_TO, PAST_TENSE
from treadle.client.changes import GONE, Cutoff, change_each, change_matching, cutoff_now, why_none_changed
from treadle.client.client import Order, make_query
from treadle.client.holdups import holdup_of
from treadle.client.ids import id_of, key_in
from treadle.client.job import Job, urgency
from treadle.client.logs import job_log, read_log
from treadle.engines.ops import run
from treadle.engines.records import EXPIRED, Action, Query, Record, Sort
from treadle.model.errors import InvalidOption, JobNotFound, JobNotRunning, WorkerUnresponsive
from treadle.model.jobs import JobInfo, Page, State
from treadle.model.limits import MAX_DEPTH
from treadle.model.text import counted
from treadle.web.dashboard.graph import lay_out
from treadle.web.dashboard.output import read_excerpt
from treadle.web.dashboard.paging import PAGE_SIZE
from treadle.web.dashboard.parents import read_origin, read_parents
from treadle.web.dashboard.searching import trimmed
from treadle.web.dashboard.views import Done, View, Views, refuse_repeat, unchanged
from treadle.web.dashboard.wording import named, relative
from treadle.web.schemas import Count, Name

routes = Views()

_MOST_IN_A_GRAPH = 100


class Filter(Struct, kw_only=True):
    state: State | None = None
    queue: Name | None = None
    task: Name | None = None
    tag: Name | None = None


class Listing(Filter):
    sort: Sort = "created"
    order: Order = "desc"
    offset: Count = 0


class Change(Filter):
    """A change of the ticked jobs, or with `all` of those that matched the filter at the page's cutoff.

    `ids` are exact ids, and `states` has the state that each of those jobs was shown in.
    """

    verb: Action
    ids: list[Name] = []
    states: list[State] = []
    all: bool = False
    cutoff: str | None = None


class JobRow(Struct):
    """A job on a page, with what its buttons and its checkbox need."""

    record: Record
    job: JobInfo

    @property
    def exact_id(self) -> str:
        """The job's generated id. It always means this job, while a custom id can pass to a later job."""
        return id_of(self.record.key)

    @property
    def verbs(self) -> list[Action]:
        return _verbs_for(self.job.state)

    @property
    def signals(self) -> list[str]:
        """The names of the signals that the job waits for."""
        return [each.name for each in self.job.waiting_for if each.kind == "signal"]

    @property
    def retry_warning(self) -> str:
        """What a retry would do beyond running a failed job again, if anything."""
        details = self.record.details
        if self.job.waiting_for:
            return "It will run now, which does not end its wait."
        if self.job.state is State.SCHEDULED and self.job.scheduled_for:
            return f"It will run now, instead of {relative(self.job.scheduled_for)}."
        if details.cause == EXPIRED:
            return "It will run although it has expired."
        # A job that someone cancelled has no cause, although the jobs before it may have failed since.
        if details.cause or (details.after and self.job.state is State.CANCELLED):
            return "Any failed or cancelled jobs that it waits for are retried too."
        return ""


@routes.page("/jobs")
def jobs(app: App, query: Listing) -> View:
    if query.tag:
        query.tag = (
            trimmed(query.tag, lambda tag: tag.isprintable() and any(app.tag(tag).counts().values())) or None
        )
    lines = [(queue.name, task, counts) for queue in app.queues() for task, counts in queue.tasks.items()]
    in_queue = [(task, counts) for queue, task, counts in lines if query.queue in (None, queue)]
    chosen = [counts for task, counts in in_queue if query.task in (None, task)]
    wanted = make_query(query.state, query.task, query.queue, query.sort, query.order, tag=query.tag)
    cutoff = run(cutoff_now(app.client))  # This comes before the count, so it covers only counted jobs.
    keys, total = run(app.client.engine.select(wanted, query.offset, PAGE_SIZE))
    rows = [JobRow(*each) for each in run(app.client.read(keys, with_args=False))]
    in_states = {state: sum(counts[state] for counts in chosen) for state in State}
    return {
        "query": query,
        "page": Page([row for row in rows if row.job.state in wanted.states], total),
        "cutoff": cutoff,
        "counts": _count_tagged(app, query.tag, wanted) if query.tag else in_states,
        "queues": sorted({queue for queue, _, _ in lines}),
        "tasks": sorted({task for task, _ in in_queue}),
        "verbs": _verbs_for(query.state),
    }


def _count_tagged(app: App, tag: str, query: Query) -> dict[State, int]:
    """Count a tag's jobs in each state, within the query's queue and task."""
    counts = app.tag(tag).counts()
    if query.queue or query.task:
        for state in [state for state in State if counts[state]]:
            _, counts[state] = run(app.client.engine.select(structs.replace(query, states=(state,)), 0, 0))
    return counts


@routes.page("/job")
def job(
    app: App,
    id: str,
    output_from: Count = 0,
    output_to: Count = 0,
    parents_from: Count = 0,
    children_from: Count = 0,
) -> View:
    """Show one job. Its output starts at the chunk `output_from`, or stops at `output_to`, or else is its end."""
    handle = app.job(trimmed(id, partial(_shown_id, app)))
    if not (found := run(app.client.read([handle.key]))):
        raise JobNotFound(id)
    row = JobRow(*found[0])
    info, workflow = row.job, handle.workflow(_MOST_IN_A_GRAPH)
    caller = next((each.caller for each in workflow if each.id == info.id), None)
    return {
        "row": row,
        "job": info,
        "holdup": None if info.state.finished or info.waiting_for else run(holdup_of(app.client, row.record)),
        "limits": app.queue(info.queue).info().limits.get(info.task),
        "workflow": workflow,
        "graph": lay_out(workflow, info.id) if len(workflow) > 1 else None,
        "cut_short": len(workflow) == _MOST_IN_A_GRAPH,
        "caller_job": next((each for each in workflow if each.id == caller), None),
        "children": sorted(
            (each for each in workflow if each.caller == info.id), key=lambda each: urgency(each.state)
        ),
        "children_from": children_from,
        "parents": read_parents(app.client, row.record, parents_from),
        "parents_from": parents_from,
        "blocker": row.record.details.cause and id_of(row.record.details.cause),
        "origin": read_origin(app.client, row.record),
        "output": read_excerpt(handle, info.output_bytes, output_from, output_to),
        "output_from": output_from,
        "output_to": output_to,
        # `handle.logs()` would wait for late lines. The page's next refresh brings those instead.
        "lines": run(read_log(app.client.engine.logs, job_log(handle.key))),
    }


@routes.page("/job/stack")
def stack(app: App, id: Name) -> View:
    """Show where a running job is. It has a page of its own, since its worker takes a moment to answer."""
    handle = app.job(id)
    try:
        text, problem = handle.stack(), None
    except (JobNotRunning, WorkerUnresponsive) as error:
        text, problem = None, str(error)
    return {"job": handle.info(), "stack": text, "problem": problem}


@routes.action("/jobs/change")
def change_jobs(app: App, form: Change) -> Done:
    """Retry, cancel or delete several jobs. A job that has left the state that it was shown in is left alone."""
    if form.verb not in _verbs_for(form.state):
        raise InvalidOption(f"You cannot {form.verb} a {form.state} job.")
    if form.all:
        if form.state is None:
            raise InvalidOption(f"Choose a state before you {form.verb} every job.")
        query = make_query(form.state, form.task, form.queue, tag=form.tag)
        return change_all(app, form.verb, query, form.cutoff)
    states: list[State | None] = [*form.states] or [form.state] * len(form.ids)
    if len(states) != len(form.ids):
        raise InvalidOption("The form must have one state for each job.")
    if not form.ids:
        return unchanged("No job is ticked.")
    required = (form.state or _required_state(form.verb, state) for state in states)
    shown = dict(zip(form.ids, required, strict=True))
    reasons = _change(app, form.verb, shown)
    done = f"{PAST_TENSE[form.verb]} {counted(len(shown) - len(reasons), 'job')}."
    if not reasons:
        return Done(done)
    id, reason = next(iter(reasons.items()))
    job = named("job", _shown_id(app, id) or id)
    left = f"Left {len(reasons):,} alone{', such as' if len(reasons) > 1 else ':'} {job}. {reason}"
    return unchanged(left) if len(reasons) == len(shown) else Done(f"{done} {left}")


@routes.action("/job/change")
def change_job(app: App, verb: Action, job: Name, state: State | None = None) -> Done:
    """Retry, cancel or delete one job. `state` is the state that the job was shown in."""
    subject = named("job", _shown_id(app, job) or job)
    if reasons := _change(app, verb, {job: _required_state(verb, state)}):
        return unchanged(reasons[job])
    return Done(f"{PAST_TENSE[verb]} {subject}.", "/jobs" if verb == "delete" else None)


@routes.action("/job/signal")
def signal_job(app: App, job: Name, signal: Name, value: str = "", request_id: Name | None = None) -> Done:
    """Send a signal to the job with this exact id. `value` is JSON, and an empty one stands for null."""
    parsed = _parse_value(value.strip() or "null")
    if (key := key_in(job)) is None:
        return unchanged(GONE)
    if refusal := refuse_repeat(app, request_id):
        return refusal
    if Job(app.client, key).signal(signal, parsed):
        return Done(f"Sent {named('signal', signal)}.")
    finished = run(app.client.states([key]))
    return unchanged("The job has finished, so the signal was not sent." if finished else GONE)


def _shown_id(app: App, id: str) -> str | None:
    """Return the id that pages show for a job, which is its custom id if it has one. None if there is no such job."""
    with suppress(JobNotFound):
        for _, info in run(app.client.read([app.job(id).key], with_args=False)):
            return info.id
    return None


def _parse_value(text: str) -> object:
    try:
        return json.decode(text)
    except ValueError as error:
        problem = f'is not valid JSON. Text needs double quotes, as in "yes" or {{"by": "ada"}}. {error}.'
    except RecursionError:
        problem = f"is nested over {MAX_DEPTH} levels deep."
    raise InvalidOption(f"The signal was not sent, because its value {problem}")


def change_all(app: App, verb: Action, query: Query, cutoff: str | None, where: str = "") -> Done:
    """Change the jobs that matched the query at a page's `cutoff`. `where` is added to the message."""
    if not (changed := run(change_matching(app.client, verb, query, Cutoff.parse(cutoff)))):
        return unchanged(run(why_none_changed(app.client, verb, query)))
    return Done(f"{PAST_TENSE[verb]} {counted(changed, 'job')}{where}.")


def _required_state(verb: Action, shown_in: State | None) -> State | None:
    """Return the state that a job must still be in for a change to apply, or None if any state will do.

    Someone who cancels a pending job still wants it cancelled if it has started in the meantime.
    """
    return None if verb == "cancel" else shown_in


def _change(app: App, verb: Action, shown: dict[str, State | None]) -> dict[str, str]:
    """Change the jobs with these exact ids. Returns the reason for each job that was not changed."""
    keys = {id: key for id in shown if (key := key_in(id)) is not None}
    reasons = run(change_each(app.client, verb, {key: shown[id] for id, key in keys.items()}))
    return {
        id: reasons[keys[id]] if id in keys else GONE for id in shown if id not in keys or keys[id] in reasons
    }


def _verbs_for(state: State | None) -> list[Action]:
    return [verb for verb in PAST_TENSE if state is None or state in APPLIES_TO[verb]]
