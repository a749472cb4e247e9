"""`treadle jobs`: list, show, signal and follow jobs; retry, cancel or delete them by id or by filter."""

from collections.abc import Iterator
from typing import Any

import click
from msgspec import structs

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.cli.framework.tables import cell
from treadle.client import changes
from treadle.client.actions import APPLIES_TO, PAST_TENSE
from treadle.client.client import Order, make_query
from treadle.client.completion import as_completed
from treadle.client.job import Job
from treadle.client.output import Output
from treadle.codec.shapes import ANY, Mode
from treadle.engines import ops
from treadle.engines.records import Action, Query, Sort
from treadle.model.errors import JobNotFound
from treadle.model.jobs import JobInfo, State
from treadle.model.text import counted

_COLUMNS = ["id", "task", "queue", "state", "priority", "attempts", "created", "outcome"]
_SUMMARY_WIDTH = 60
_IDS_SHOWN = 3
_id = click.argument("id")

commands = FirstByDefault(help="List, show, signal, retry, cancel or delete jobs.")


@commands.command("list")
@options.only_states
@options.only_task
@options.only_queue
@options.only_tag
@click.option("--limit", "-n", metavar="N", default=100, help="The most jobs to show.")
@click.option("--offset", metavar="N", default=0, help="How many to skip.")
@click.option(
    "--sort", type=click.Choice(["created", "priority"]), default="created", help="What to sort by."
)
@options.order
@options.as_json
def list_jobs(
    app: App,
    states: tuple[str, ...],
    task: str | None,
    queue: str | None,
    tag: str | None,
    limit: int,
    offset: int,
    sort: Sort,
    order: Order,
    as_json: bool,
) -> None:
    """List jobs, newest first. This is also what plain `treadle jobs` does."""
    query = make_query(states or None, calls.full_name(app, task), queue, sort, order, tag=tag)
    page = ops.run(app.client.page(query, offset, limit, with_args=as_json, with_results=True))
    if as_json:
        output.show_json(page)
        return
    if page.items:
        output.show_table(_COLUMNS, map(_row_of, page), spare=["priority", "attempts", "queue", "created"])
    more = f" For more, add --offset {offset + len(page)}." if offset + len(page) < page.total else ""
    output.note(f"{len(page):,} of {counted(page.total, 'job')}.{more}")


@commands.command()
@_id
@options.as_json
def show(app: App, id: str, as_json: bool) -> None:
    """Show one job, with its attempts and last traceback."""
    handle = app.job(id)
    job = handle.info()
    holdup = None if job.state.finished else handle.holdup()
    if as_json:
        output.show_json(structs.asdict(job) | {"holdup": holdup})
        return
    output.show_fields(
        id=job.id,
        task=job.task,
        queue=job.queue,
        state=job.state,
        holdup=holdup and holdup.text,
        priority=job.priority,
        lane=job.lane,
        unique=job.unique,
        unique_for=job.unique_for and output.duration(job.unique_for),
        tags=", ".join(job.tags) or None,
        caller=job.caller,
        after=_some(job.after),
        waiting_for=_awaited(job),
        args=output.brief(job.args) if job.args else None,
        kwargs=output.brief(job.kwargs) if job.kwargs else None,
        headers=output.brief(job.headers) if job.headers else None,
        progress=job.progress,
        output=counted(job.output_bytes, "byte") if job.output_bytes else None,
        result=output.brief(job.result) if job.state is State.COMPLETED else None,
        error=job.error,
        attempts=job.attempts,
        worker=job.worker,
        created=job.created_at,
        scheduled_for=job.scheduled_for,
        expires=job.expires_at,
        started=job.started_at,
        finished=job.finished_at,
    )
    if job.history:
        output.say("")
        output.show_table(
            ["attempt", "outcome", "finished", "worker", "error"],
            [
                [each.number, each.outcome, each.finished_at, each.worker, _cut(each.error)]
                for each in job.history
            ],
            spare=["worker"],
        )
    if job.traceback:
        output.say_lines(f"\n{job.traceback.rstrip()}")


@commands.command()
@_id
@options.seconds("--timeout", "Wait no longer than this.")
@options.as_json
def result(app: App, id: str, timeout: float | None, as_json: bool) -> None:
    """Wait for a job to end, and print its value. Exits with 1 if it has none."""
    output.show_value(app.job(id).result(timeout), as_json=as_json)


@commands.command()
@click.argument("ids", nargs=-1, metavar="ID...")
@options.seconds("--timeout", "Wait no longer than this.")
@options.as_json
def wait(app: App, ids: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Print the id and state of each job as it ends. Exits with 1 unless all of them have completed."""
    if not ids:
        raise click.UsageError("Give the id of at least one job.")
    unsuccessful = 0
    for job_id, state in _ends_of(app, ids, timeout):
        unsuccessful += state != State.COMPLETED
        if as_json:
            output.show_json_line({"id": job_id, "state": state})
        else:
            output.write(f"{job_id} {state}\n")
    if unsuccessful:
        output.show_error(f"{unsuccessful:,} of {counted(len(set(ids)), 'job')} did not complete.")
        raise SystemExit(1)


def _ends_of(app: App, ids: tuple[str, ...], timeout: float | None) -> Iterator[tuple[str, str]]:
    """Yield each job's id and state as it ends. The state is "missing" if there is no such job."""
    ids_by_job: dict[Job[Any], list[str]] = {}
    for job_id in dict.fromkeys(ids):
        try:
            ids_by_job.setdefault(app.job(job_id), []).append(job_id)
        except JobNotFound:
            yield job_id, "missing"
    for job in as_completed(ids_by_job, timeout):
        state = ops.run(app.client.states([job.key])).get(job.key, "missing")
        yield from ((job_id, state) for job_id in ids_by_job[job])


@commands.command()
@_id
@click.argument("name")
@click.argument("value", required=False)
@options.as_json
def signal(app: App, id: str, name: str, value: str | None, as_json: bool) -> None:
    """Send a job a signal. VALUE is JSON if it parses as JSON, and else text. Exits with 1 if the job has finished."""
    sent = app.job(id).signal(name, None if value is None else ANY.conform(value, Mode.TEXT, "VALUE"))
    if as_json:
        output.show_json({"changed": int(sent)})
    elif sent:
        output.say(f"Sent the signal {name} to {id}.")
    if not sent:
        output.show_error(f"Cannot signal {id}. It has finished.")
        raise SystemExit(1)


@commands.command("output")
@_id
@click.option("--after", metavar="N", default=0, help="How many chunks to skip.")
@options.seconds("--timeout", "Give up if the job is silent for this long.")
@options.as_json
def follow_output(app: App, id: str, after: int, timeout: float | None, as_json: bool) -> None:
    """Print what a job emits, until it ends. Exits with 1 if it has failed or was cancelled."""
    job = app.job(id)
    chunks = job.output(after, timeout)
    if as_json:
        for value in chunks:
            output.show_json_line({"position": chunks.position, "attempt": chunks.attempt, "value": value})
    else:
        _show_chunks(chunks)
    if job.info().state in (State.FAILED, State.CANCELLED):
        job.result(0)  # This raises the error that says why the job has no result.


def _show_chunks(chunks: Output) -> None:
    """Print chunks of text joined together, and each other chunk as JSON on a line of its own."""
    attempt, line_break = 1, ""  # `line_break` is what would end the line that is being written.
    try:
        for value in chunks:
            if chunks.attempt != attempt or not isinstance(value, str):
                output.write(line_break)
                line_break = ""
            if chunks.attempt != attempt:
                output.note(f"Attempt {(attempt := chunks.attempt)}:")
            if not isinstance(value, str):
                output.show_json_line(value)
            elif value:
                output.write(value)
                line_break = "" if value.endswith("\n") else "\n"
    finally:
        output.write(line_break)


@commands.command()
@_id
@options.as_json
def logs(app: App, id: str, as_json: bool) -> None:
    """Print what a job logged."""
    output.show_log(id, app.job(id).logs(), as_json=as_json)


@commands.command()
@_id
@options.as_json
def stack(app: App, id: str, as_json: bool) -> None:
    """Print where a running job's code is now. Exits with 1 if it is not running, or its worker does not answer."""
    text = app.job(id).stack()
    output.show_value({"stack": text} if as_json else text.rstrip("\n"), as_json=as_json)


@commands.command()
@_id
@click.option("--limit", "-n", metavar="N", default=200, help="The most jobs to show.")
@options.as_json
def workflow(app: App, id: str, limit: int, as_json: bool) -> None:
    """List the jobs that are connected to one, oldest first, with what each waits for and whose child it is."""
    jobs = app.job(id).workflow(limit, with_results=True)
    if as_json:
        output.show_json(jobs)
        return
    links = {"after": [_some(job.after) for job in jobs]}
    if any(job.caller for job in jobs):
        links["caller"] = [job.caller for job in jobs]
    output.show_table(
        ["id", "task", "state", *links, "outcome"],
        [
            [job.id, job.task, job.state, *linked, _summary(job)]
            for job, *linked in zip(jobs, *links.values(), strict=True)
        ],
    )
    if len(jobs) == limit:
        output.note(f"These are the nearest {limit:,}. For any others, raise --limit.")


def _add_changing_command(action: Action, default_states: tuple[State, ...], about: str) -> None:
    """Add the command for one action. A filter that names no state covers `default_states`."""

    @commands.command(action, help=about)
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @options.only_states
    @options.only_task
    @options.only_queue
    @options.only_tag
    @click.option(
        "--all", "everything", is_flag=True, help="Select every job, when no other filter is given."
    )
    @options.yes
    @options.as_json
    def change(
        app: App,
        ids: tuple[str, ...],
        states: tuple[str, ...],
        task: str | None,
        queue: str | None,
        tag: str | None,
        everything: bool,
        yes: bool,
        as_json: bool,
    ) -> None:
        in_bulk = bool(everything or states) or (task, queue, tag) != (None, None, None)
        if in_bulk == bool(ids):
            raise click.UsageError(
                "Give either ids, or a filter such as --state or --all. Name an app as module:attribute."
            )
        if wrong := [each for each in states if each not in APPLIES_TO[action]]:
            raise click.UsageError(f"Cannot {action} a {wrong[0]} job. {changes.applicability(action)}")
        if in_bulk:
            query = make_query(states or default_states, calls.full_name(app, task), queue, tag=tag)
            (changed, why), refusals = change_matching(app, action, query, yes=yes), list[str]()
        else:
            (changed, refusals), why = _change_by_id(app, action, ids), ""
        show_changed(action, changed, why, as_json)
        for refusal in refusals:
            output.show_error(refusal)
        raise SystemExit(1 if refusals else 0)


_add_changing_command(
    "retry",
    (State.FAILED,),
    "Run jobs again now. A filter selects only failed jobs, unless --state names other states.",
)
_add_changing_command(
    "cancel", APPLIES_TO["cancel"], "Cancel unfinished jobs. Running ones are told to stop."
)
_add_changing_command("delete", APPLIES_TO["delete"], "Remove jobs for good. Running ones are told to stop.")


def show_changed(action: Action, changed: int, why: str, as_json: bool) -> None:
    """Print how many jobs an action has changed. `why` is the reason that it changed none, or is empty."""
    if as_json:
        output.show_json({"changed": changed})
    elif changed:
        output.say(f"{PAST_TENSE[action]} {counted(changed, 'job')}.")
    if why:
        output.say(f"Nothing was changed. {why}", stderr=as_json)


def change_matching(app: App, action: Action, query: Query, where: str = "", *, yes: bool) -> tuple[int, str]:
    """Ask for confirmation, and change the jobs that match. Returns how many were changed and, if none, why.

    Jobs that arrive while the user considers the question are left alone. `where` is added to the question.
    """
    cutoff = None if yes else ops.run(changes.cutoff_now(app.client))
    matching = ops.run(app.client.page(query, 0, 0)).total
    options.confirm(f"{action.capitalize()} {counted(matching, 'job')}{where}?", unless=yes or not matching)
    changed = ops.run(changes.change_matching(app.client, action, query, cutoff))
    return changed, "" if changed else ops.run(changes.why_none_changed(app.client, action, query))


def _change_by_id(app: App, action: Action, ids: tuple[str, ...]) -> tuple[int, list[str]]:
    """Returns the number of jobs that were changed, and an error for each of the others."""
    ids_by_key, unknown = {}, []
    for job_id in dict.fromkeys(ids):
        try:
            ids_by_key[app.job(job_id).key] = job_id
        except JobNotFound as error:
            unknown.append(str(error))
    reasons = ops.run(changes.change_each(app.client, action, dict.fromkeys(ids_by_key)))
    refusals = [f"Cannot {action} {ids_by_key[key]}. {reason}" for key, reason in reasons.items()]
    return len(ids_by_key) - len(reasons), refusals + unknown


def _row_of(job: JobInfo) -> list[object]:
    return [job.id, job.task, job.queue, job.state, job.priority, job.attempts, job.created_at, _summary(job)]


def _summary(job: JobInfo) -> str | None:
    match job.state:
        case State.COMPLETED:
            return None if job.result is None else _cut(output.brief(job.result))
        case State.PROCESSING if job.progress:
            return _cut(cell(job.progress).text)
        case _ if job.waiting_for:
            return _cut(f"for {_awaited(job)}")
        case State.SCHEDULED if not job.error:
            return f"for {cell(job.scheduled_for).text}"
    return _cut(job.error)


def _awaited(job: JobInfo) -> str | None:
    return _some([str(each) for each in job.waiting_for])


def _some(ids: list[str]) -> str | None:
    others = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(ids[:_IDS_SHOWN]) + others or None


def _cut(text: str | None) -> str | None:
    return f"{text[: _SUMMARY_WIDTH - 3]}..." if text and len(text) > _SUMMARY_WIDTH else text
