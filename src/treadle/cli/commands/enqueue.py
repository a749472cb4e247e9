"""`treadle enqueue`: one job from the command line, or one for each row of a file."""

from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import AppCommand
from treadle.engines.records import Conflict
from treadle.model import limits
from treadle.model.text import counted
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer

_LAYOUT_OPTIONS = ("format", "encoding", "delimiter", "decimal", "date_format", "ignore_extra")


@click.command(cls=AppCommand, create=True)
@click.argument("name", metavar="TASK")
@calls.values
@calls.args
@calls.kwargs
@calls.queue
@calls.priority
@options.seconds("--delay", "Wait at least this long before running the job.")
@click.option("--at", metavar="TIME", help="Run no sooner than this time, such as 2030-01-31T09:00+01:00.")
@click.option("--id", metavar="ID", help="The job's id.")
@click.option(
    "--on-conflict",
    type=click.Choice(get_args(Conflict)),
    help="What to do if an unfinished job has that id.",
)
@click.option(
    "--header", "headers", metavar="NAME=VALUE", multiple=True, help="A header for the job. Repeatable."
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag for the job. Repeatable.")
@click.option("--retries", type=int, metavar="N", help="How many retries, in place of the task's.")
@options.seconds("--timeout", "The longest that an attempt may run.")
@click.option("--lane", metavar="NAME", help="The job's lane, such as a tenant.")
@click.option("--unique", metavar="KEY", help="Merge into an unstarted job with this key.")
@click.option("--unique-args", is_flag=True, help="Like --unique, with the arguments as the key.")
@options.seconds("--unique-for", "Keep the key for this long after the job completes.")
@options.seconds("--debounce", "Run the job only when no request has come for this long.")
@options.seconds("--max-wait", "The longest that a debounce may last.")
@options.seconds("--expires", "Cancel the job if it has not started within this time.")
@click.option("--after", metavar="ID", multiple=True, help="Wait for this job to complete. Repeatable.")
@click.option(
    "--after-tag",
    "after_tags",
    metavar="TAG",
    multiple=True,
    help="Wait until no job with this tag is unfinished.",
)
@click.option("--wait", "-w", is_flag=True, help="Wait for the result, and print it.")
@options.seconds("--wait-timeout", "Wait for the result, but no longer than this.")
@click.option(
    "--from",
    "file",
    type=Path,
    metavar="FILE",
    help="Enqueue a job for each row of this CSV, TSV or JSON Lines file. Use - for standard input.",
)
@click.option(
    "--format",
    type=click.Choice(["csv", "tsv", "jsonl"]),
    help="The file's format. By default it is detected from the extension or the contents.",
)
@click.option("--encoding", metavar="NAME", default="utf-8", help="The file's encoding.")
@click.option(
    "--delimiter",
    metavar="CHAR",
    help="The character between columns. By default it is detected from the header.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The file's decimal mark.")
@click.option("--date-format", metavar="FORMAT", help="The format of the file's dates, such as %d/%m/%Y.")
@click.option("--ignore-extra", is_flag=True, help="Leave out columns that match no parameter.")
@click.option(
    "--skip", metavar="N", default=0, help="Skip this many of the file's jobs, to resume an interrupted run."
)
@options.as_json
def enqueue(
    app: App,
    name: str,
    values: tuple[str, ...],
    args: str | None,
    kwargs: str | None,
    at: str | None,
    headers: tuple[str, ...],
    tags: tuple[str, ...],
    unique: str | None,
    unique_args: bool,
    after: tuple[str, ...],
    after_tags: tuple[str, ...],
    wait: bool,
    wait_timeout: float | None,
    file: Path | None,
    skip: int,
    as_json: bool,
    **using: Any,
) -> None:
    """Enqueue a job, or one for each row of a file.

    Values are converted by the task's annotations. Write lists, dicts and models as JSON.

    \b
      treadle enqueue tasks:app resize photo.jpg width=400 --wait
      treadle enqueue tasks:app resize --from photos.csv
    """
    if unique is not None and unique_args:
        raise click.UsageError("Give --unique or --unique-args, not both.")
    if unique is not None and file is not None:
        raise click.UsageError("--unique would merge every row into one job. Use --unique-args.")
    if len(after_tags) > 1:
        raise click.UsageError("A job can follow only one tag. Give --after-tag once.")
    after_tag = after_tags[0] if after_tags else None
    layout = {option: using.pop(option) for option in _LAYOUT_OPTIONS}
    task = calls.task_called(app, name).using(
        at=None if at is None else _parse_time(at),
        headers=options.split_pairs("--header", headers) or None,
        tags=tags or None,
        unique=unique_args or unique,
        after=[app.job(each) for each in after],
        **using,
    )
    if wait_timeout is not None:
        wait, wait_timeout = True, limits.seconds("--wait-timeout", wait_timeout)
    if file is None:
        call = calls.prepare(task, values, args, kwargs)
        _enqueue_one(app, task, call, after_tag, wait, wait_timeout, as_json)
        return
    if wait or any(each is not None for each in (using["id"], after_tag, args, kwargs)):
        raise click.UsageError(
            "--wait, --id, --after-tag, --args and --kwargs are for one job, not for --from."
        )
    from treadle.cli.commands.enqueue_file import enqueue_file

    constants = options.split_pairs("With --from, an argument", values)
    stored = enqueue_file(app, task, file, layout, constants, skip)
    if as_json:
        output.show_json({"enqueued": stored})
    else:
        output.say(f"Enqueued {counted(stored, 'job')} of {task.name}.")
    _note_if_unserved(app, task)


def _parse_time(text: str) -> datetime:
    """Parse the value of --at. A time with no offset is local, like the times that commands show."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise limits.refuse("--at", "a time such as 2030-01-31T09:00+01:00", text) from None


def _enqueue_one(
    app: App,
    task: Enqueuer[..., Any],
    call: Call[Any],
    after_tag: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    job = call.enqueue() if after_tag is None else app.tag(after_tag).then(call)
    report: dict[str, Any] = {"id": job.id, "created": job.created}
    if not job.created:
        fate = "now has these arguments" if call.placement.debounce else "was kept as it is"
        standing = "already has this key" if call.placement.unique_for else "is already on its way"
        output.note(f"The job {job.id} {standing}, and {fate}.")
    if wait:
        output.note(f"Waiting for {job.id}.")
    elif not as_json:
        output.say(job.id)
    _note_if_unserved(app, task)
    if wait:
        report["result"] = job.result(timeout)
    if as_json:
        output.show_json(report)
    elif wait:
        output.show_value(report["result"])


def _note_if_unserved(app: App, task: Enqueuer[..., Any]) -> None:
    queue = app.queue(task.queue).info()
    if queue.paused:
        output.note(f"The queue {queue.name} is paused.")
    elif task.name in queue.unserved:
        hint = "" if app.registry.tasks else calls.nearest(task.name, queue.tasks.keys() - {task.name})
        output.note(f"No worker takes {task.name} from {queue.name} yet: start `treadle worker`.{hint}")
