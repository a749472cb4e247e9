"""`treadle enqueue`: one job from the command line, or one for each row of a file."""

import difflib
import json
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from treadle.app import App
from treadle.cli import output
from treadle.cli.options import AsJson, Command, Namespace, Url, operands, split_pairs, split_target
from treadle.cli.target import open_store, tasks_called
from treadle.codec.jsonable import jsonable
from treadle.codec.shapes import Mode
from treadle.engines.records import Conflict
from treadle.ingest.files import Layout, Spool, read_calls
from treadle.model import limits
from treadle.model.errors import InvalidArguments, InvalidOption, UnreadableFile
from treadle.model.text import counted
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer


class TakesNegativeNumbers(Command):
    """-5 is an argument, while a misspelt option is still an error."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        flags = (word for word in takewhile("--".__ne__, args) if re.match(r"-[^\d.]", word))
        ctx.ignore_unknown_options = all(flag.partition("=")[0] in known for flag in flags)
        return super().parse_args(ctx, args)


def _option(metavar: str, about: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=about)


def enqueue(
    words: Annotated[list[str], operands("TASK [VALUE]... [NAME=VALUE]...")],
    args: Annotated[str | None, _option("JSON", "The arguments, as an array.", "--args")] = None,
    kwargs: Annotated[str | None, _option("JSON", "The keyword arguments, as an object.", "--kwargs")] = None,
    queue: Annotated[str | None, _option("NAME", "Another queue than the task's.", "--queue", "-q")] = None,
    priority: Annotated[int | None, _option("N", "A larger one runs first.", "--priority", "-p")] = None,
    delay: Annotated[float | None, _option("SECONDS", "Run no sooner than this from now.")] = None,
    at: Annotated[str | None, _option("TIME", "Run no sooner than, say, 2030-01-31T09:00+01:00.")] = None,
    job_id: Annotated[str | None, _option("ID", "The job's id.", "--id")] = None,
    on_conflict: Annotated[Conflict | None, typer.Option(help="If an unfinished job has that id.")] = None,
    header: Annotated[list[str] | None, _option("NAME=VALUE", "A header for the job. Repeatable.")] = None,
    retries: Annotated[int | None, _option("N", "Other retries than the task's.")] = None,
    timeout: Annotated[float | None, _option("SECONDS", "The longest that an attempt may run.")] = None,
    lane: Annotated[str | None, _option("NAME", "Lanes take turns, and each has its own lane_limit.")] = None,
    unique: Annotated[str | None, _option("KEY", "Merge into an unstarted job with this key.")] = None,
    unique_args: Annotated[
        bool, typer.Option("--unique-args", help="Like --unique, with the arguments as the key.")
    ] = False,
    debounce: Annotated[float | None, _option("SECONDS", "Run once requests stop for this long.")] = None,
    max_wait: Annotated[float | None, _option("SECONDS", "The longest that a debounce may last.")] = None,
    expires: Annotated[float | None, _option("SECONDS", "Cancel it if it has not started by then.")] = None,
    after: Annotated[list[str] | None, _option("ID", "Wait for this job to complete. Repeatable.")] = None,
    wait: Annotated[bool, typer.Option("--wait", "-w", help="Wait for the result, and print it.")] = False,
    wait_timeout: Annotated[float | None, _option("SECONDS", "Wait, but no longer than this.")] = None,
    file: Annotated[
        Path | None,
        _option("FILE", "A job for each row of CSV, TSV or JSON Lines; - is standard input.", "--from"),
    ] = None,
    kind: Annotated[
        Literal["csv", "tsv", "jsonl"] | None, typer.Option("--format", help="By default, as the file looks.")
    ] = None,
    encoding: Annotated[str, _option("NAME", "The file's encoding.")] = "utf-8",
    delimiter: Annotated[str | None, _option("CHAR", "By default, the one in the file's header.")] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The file's decimal mark.")] = None,
    date_format: Annotated[str | None, _option("FORMAT", "The file's dates, such as %d/%m/%Y.")] = None,
    ignore_extra: Annotated[
        bool, typer.Option("--ignore-extra", help="Leave out columns that match no parameter.")
    ] = False,
    skip: Annotated[int, _option("N", "Leave out the file's first jobs, to resume.")] = 0,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Enqueue a job, or one for each row of a file.

    Values are converted by the task's annotations. Write lists, dicts and models as JSON.

    \b
      treadle enqueue tasks:app resize photo.jpg width=400 --wait
      treadle enqueue tasks:app resize --from photos.csv
    """
    target, (name, *values) = split_target(words, "TASK", more=True)
    if unique is not None and unique_args:
        raise typer.BadParameter("Give --unique or --unique-args, not both.")
    if unique is not None and file is not None:
        raise typer.BadParameter("--unique would merge every row into one job. Use --unique-args.")
    app = open_store(target, url, namespace, create=True)
    task = task_called(app, name).using(
        queue=queue,
        priority=priority,
        delay=delay,
        at=None if at is None else _moment(at),
        id=job_id,
        on_conflict=on_conflict,
        headers=split_pairs("--header", header) if header else None,
        retries=retries,
        timeout=timeout,
        lane=lane,
        unique=unique_args or unique,
        debounce=debounce,
        max_wait=max_wait,
        expires=expires,
        after=[app.job(each) for each in after or ()],
    )
    if wait_timeout is not None:
        wait, wait_timeout = True, limits.seconds("--wait-timeout", wait_timeout)
    if file is None:
        _enqueue_one(app, task, prepare_call(task, values, args, kwargs), wait, wait_timeout, as_json)
        return
    if wait or (job_id, args, kwargs) != (None, None, None):
        raise typer.BadParameter("--wait, --id, --args and --kwargs are for one job, not for --from.")
    layout = Layout(kind, encoding, delimiter, decimal, date_format, ignore_extra)
    stored = _enqueue_file(app, task, file, layout, split_pairs("With --from, an argument", values), skip)
    if as_json:
        output.show_json({"enqueued": stored})
    else:
        output.say(f"Enqueued {counted(stored, 'job')} of {task.name}.")
    _remark_if_unserved(app, task)


def task_called(app: App, name: str) -> Enqueuer[..., Any]:
    """An app that defines no tasks is a producer, which may name any."""
    known, meant = app.registry.tasks, tasks_called(app, name)
    if not known or len(meant) == 1:
        return app.task_named(meant[0] if meant else name)
    if meant:
        raise InvalidOption(f"{name!r} could be {' or '.join(meant)}. Give the whole name.")
    hint = _nearest(name, known) or f" It has: {', '.join(sorted(known))}."
    raise InvalidOption(f"The app has no task {name!r}.{hint}")


def _nearest(name: str, known: Iterable[str]) -> str:
    spellings = {(each if "." in name else each.rpartition(".")[2]): each for each in known}
    return "".join(
        f" Did you mean {spellings[near]}?" for near in difflib.get_close_matches(name, spellings, 1)
    )


def _moment(text: str) -> datetime:
    """With no offset it is local, like the times that commands show."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise limits.refuse("--at", "a time such as 2030-01-31T09:00+01:00", text) from None


def prepare_call(
    task: Enqueuer[..., Any], values: list[str], args: str | None, kwargs: str | None
) -> Call[Any]:
    if args is None and kwargs is None:
        named = [value for value in values if "=" in value and value.partition("=")[0].isidentifier()]
        positional = [value for value in values if value not in named]
        return task.converting(Mode.TEXT).prepare(*positional, **split_pairs("An argument", named))
    if values:
        raise typer.BadParameter("Give the arguments as words, or with --args and --kwargs, not both.")
    return task.converting(Mode.PLAIN).prepare(
        *_parsed("--args", args, list), **_parsed("--kwargs", kwargs, dict)
    )


def _parsed(option: str, text: str | None, kind: type[Any]) -> Any:
    try:
        value = kind() if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArguments(f"{option} is not JSON: {error}.") from None
    if type(value) is not kind:
        raise limits.refuse(option, f"a JSON {'array' if kind is list else 'object'}", text)
    return value


def _enqueue_one(
    app: App, task: Enqueuer[..., Any], call: Call[Any], wait: bool, patience: float | None, as_json: bool
) -> None:
    job = call.enqueue()
    report: dict[str, Any] = {"id": job.id, "created": job.created}
    if not job.created:
        fate = "now has these arguments" if call.placement.debounce else "was kept as it is"
        output.note(f"The job {job.id} is already on its way, and {fate}.")
    if wait:
        output.note(f"Waiting for {job.id}.")
    elif not as_json:
        output.say(job.id)
    _remark_if_unserved(app, task)
    if wait:
        report["result"] = result = job.result(patience)
    if as_json:
        output.show_json(report)
    elif wait and isinstance(plain := jsonable(result), str):
        output.say_lines(plain)
    elif wait:
        output.show_json(plain)


def _enqueue_file(
    app: App, task: Enqueuer[..., Any], file: Path, layout: Layout, constants: dict[str, str], skip: int
) -> int:
    limits.whole("--skip", skip, 0)
    with ExitStack() as stack:
        spool, bars = stack.enter_context(Spool(app.client)), stack.enter_context(output.progress())
        try:
            if str(file) == "-":
                source, name = sys.stdin.buffer, "standard input"
            else:
                source, name = stack.enter_context(file.open("rb")), str(file)
            size = file.stat().st_size if source.seekable() and source is not sys.stdin.buffer else None
            checking = bars.add_task("Checking", total=size, detail="")
            for jobs in spool.fill(read_calls(source, name, task, layout, constants), skip):
                bars.update(checking, completed=source.tell() if size else 0, detail=f"{jobs:,} rows")
        except OSError as error:
            raise UnreadableFile(f"Cannot read {file}, or spool its jobs: {error.strerror}.") from None
        bars.remove_task(checking)
        storing = bars.add_task("Enqueueing", total=spool.jobs, detail="")
        try:
            for jobs in spool.store():
                bars.update(storing, completed=jobs, detail=f"{jobs:,} jobs")
        except BaseException:
            output.note(
                f"Stopped after {counted(spool.stored, 'job')}. To go on, add --skip {skip + spool.stored}; "
                "the chunk of up to 1,000 that was on its way may then be enqueued twice."
            )
            raise
    return spool.stored


def _remark_if_unserved(app: App, task: Enqueuer[..., Any]) -> None:
    for queue in app.queues():
        if queue.name == task.queue and queue.paused:
            output.note(f"The queue {queue.name} is paused.")
        elif queue.name == task.queue and task.name in queue.unserved:
            hint = "" if app.registry.tasks else _nearest(task.name, queue.tasks.keys() - {task.name})
            output.note(f"No worker takes {task.name} from {queue.name} yet: start `treadle worker`.{hint}")
