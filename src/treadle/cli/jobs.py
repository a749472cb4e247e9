"""`treadle jobs`: list and show jobs; retry, cancel or delete them by id or by filter."""

from typing import Annotated, Literal

import typer

from treadle.app import App
from treadle.cli import output
from treadle.cli.options import AsJson, Namespace, Target, Url, Yes, confirm, operands, split_target
from treadle.cli.target import open_store, tasks_called
from treadle.client.client import APPLIES_TO, PAST_TENSE, make_query
from treadle.engines import ops
from treadle.engines.records import Action
from treadle.model.errors import JobNotFound
from treadle.model.jobs import JobInfo, Progress, State
from treadle.model.text import counted

States = Annotated[
    list[State] | None,
    typer.Option(
        "--state", "-s", metavar="STATE", help=f"Only jobs that are {', '.join(State)}. Repeatable."
    ),
]
TaskName = Annotated[str | None, typer.Option("--task", "-t", metavar="TASK", help="Only this task's jobs.")]
QueueName = Annotated[
    str | None, typer.Option("--queue", "-q", metavar="QUEUE", help="Only this queue's jobs.")
]

_SUMMARY_WIDTH = 60
_IDS_SHOWN = 3

commands = typer.Typer(no_args_is_help=True, help="List, show, retry, cancel or delete jobs.")


@commands.command("list")
def list_jobs(
    target: Target = None,
    state: States = None,
    task: TaskName = None,
    queue: QueueName = None,
    limit: Annotated[int, typer.Option("--limit", "-n", help="The most jobs to show.")] = 50,
    offset: Annotated[int, typer.Option(help="How many to skip.")] = 0,
    sort: Annotated[Literal["created", "priority"], typer.Option(help="What to sort by.")] = "created",
    order: Annotated[Literal["desc", "asc"], typer.Option(help="Which way.")] = "desc",
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    app = open_store(target, url, namespace)
    query = make_query(state or None, _full_name(app, task), queue, sort, order)
    page = ops.run(app.client.page(query, offset, limit, with_args=as_json, with_results=True))
    if as_json:
        output.show_json(page)
        return
    if page.items:
        output.show_table(
            ["id", "task", "queue", "state", "priority", "attempts", "created", "outcome"],
            [
                [
                    job.id,
                    job.task,
                    job.queue,
                    job.state,
                    job.priority,
                    job.attempts,
                    job.created_at,
                    _summary(job),
                ]
                for job in page
            ],
            spare=["priority", "attempts", "queue", "created"],
        )
    more = f" For more, add --offset {offset + len(page)}." if offset + len(page) < page.total else ""
    output.note(f"{len(page):,} of {counted(page.total, 'job')}.{more}")


@commands.command()
def show(
    words: Annotated[list[str], operands("ID")],
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Show one job, with its attempts and last traceback."""
    target, (job_id,) = split_target(words, "ID")
    job = open_store(target, url, namespace).job(job_id).info()
    if as_json:
        output.show_json(job)
        return
    output.show_fields(
        {
            "id": job.id,
            "task": job.task,
            "queue": job.queue,
            "state": job.state,
            "priority": job.priority,
            "lane": job.lane,
            "unique": job.unique,
            "after": _some(job.after),
            "args": output.brief(job.args) if job.args else None,
            "kwargs": output.brief(job.kwargs) if job.kwargs else None,
            "headers": output.brief(job.headers) if job.headers else None,
            "progress": job.progress and _progress(job.progress),
            "result": output.brief(job.result) if job.state is State.COMPLETED else None,
            "error": job.error,
            "attempts": job.attempts,
            "worker": job.worker,
            "created": job.created_at,
            "scheduled": job.scheduled_for,
            "expires": job.expires_at,
            "started": job.started_at,
            "finished": job.finished_at,
        }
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
        output.say_lines(f"\n{job.traceback}")


@commands.command()
def workflow(
    words: Annotated[list[str], operands("ID")],
    limit: Annotated[int, typer.Option("--limit", "-n", help="The most jobs to show.")] = 200,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List the jobs that are connected to one, oldest first, with those that each waits for."""
    target, (job_id,) = split_target(words, "ID")
    jobs = open_store(target, url, namespace).job(job_id).workflow(limit, with_results=True)
    if as_json:
        output.show_json(jobs)
        return
    output.show_table(
        ["id", "task", "state", "after", "outcome"],
        [[job.id, job.task, job.state, _some(job.after), _summary(job)] for job in jobs],
    )
    if len(jobs) == limit:
        output.note(f"These are the nearest {limit:,}. For any others, raise --limit.")


def _add_changing_command(action: Action, unless_told: tuple[State, ...], about: str) -> None:
    """`unless_told` are the states that a filter covers when it names none."""

    @commands.command(action, help=about)
    def change(
        words: Annotated[list[str] | None, operands("[ID]...")] = None,
        state: States = None,
        task: TaskName = None,
        queue: QueueName = None,
        everything: Annotated[bool, typer.Option("--all", help="Every job, with no other filter.")] = False,
        yes: Yes = False,
        url: Url = None,
        namespace: Namespace = None,
        as_json: AsJson = False,
    ) -> None:
        in_bulk = bool(everything or state) or task is not None or queue is not None
        needed = () if in_bulk else ("An ID, or a filter such as --state or --all,",)
        target, ids = split_target(words, *needed, more=True)
        if in_bulk and ids:
            raise typer.BadParameter("Give ids or filters, not both. Name an app as module:attribute.")
        if wrong := [each for each in state or () if each not in APPLIES_TO[action]]:
            raise typer.BadParameter(_not_applicable(action, f"a {wrong[0]} job"))
        app = open_store(target, url, namespace)
        if in_bulk:
            query = make_query(state or unless_told, _full_name(app, task), queue)
            matching = ops.run(app.client.page(query, 0, 0)).total
            confirm(f"{action.capitalize()} {counted(matching, 'job')}?", unless=yes or not matching)
            changed, refusals = ops.run(app.client.change_all(action, query)), list[str]()
        else:
            refusals = [why for job_id in dict.fromkeys(ids) if (why := _change_one(app, action, job_id))]
            changed = len(set(ids)) - len(refusals)
        if as_json:
            output.show_json({PAST_TENSE[action].lower(): changed})
        elif changed or not refusals:
            output.say(f"{PAST_TENSE[action]} {counted(changed, 'job')}.")
        for refusal in refusals:
            output.say(f"Error: {refusal}", "red", stderr=True)
        raise typer.Exit(bool(refusals))


_add_changing_command(
    "retry", (State.FAILED,), "Run jobs again now. A filter covers failed jobs, unless --state names others."
)
_add_changing_command(
    "cancel", APPLIES_TO["cancel"], "Cancel unfinished jobs. Running ones are told to stop."
)
_add_changing_command("delete", APPLIES_TO["delete"], "Remove jobs for good. Running ones are told to stop.")


def _change_one(app: App, action: Action, job_id: str) -> str | None:
    """Why it could not be done, if so."""
    try:
        job = app.job(job_id)
        if ops.run(app.client.change(action, [job.key])):
            return None
        return _not_applicable(action, f"{job_id}, which is {job.info().state}")
    except JobNotFound as error:
        return str(error)


def _not_applicable(action: Action, what: str) -> str:
    return f"Cannot {action} {what}. That is for jobs that are {', '.join(APPLIES_TO[action])}."


def _full_name(app: App, task: str | None) -> str | None:
    """Any other name is left as it is, since jobs outlive their tasks."""
    meant = tasks_called(app, task or "")
    return meant[0] if len(meant) == 1 else task


def _summary(job: JobInfo) -> str | None:
    match job.state:
        case State.COMPLETED:
            return None if job.result is None else _cut(output.brief(job.result))
        case State.PROCESSING if job.progress:
            return _cut(_progress(job.progress))
        case State.SCHEDULED if not job.error:
            return f"due {output.cell(job.scheduled_for)}"
    return _cut(job.error)


def _some(ids: list[str]) -> str | None:
    others = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(ids[:_IDS_SHOWN]) + others or None


def _progress(progress: Progress) -> str:
    of_total = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{of_total} {progress.message or ''}".rstrip()


def _cut(text: str | None) -> str | None:
    return f"{text[: _SUMMARY_WIDTH - 3]}..." if text and len(text) > _SUMMARY_WIDTH else text
