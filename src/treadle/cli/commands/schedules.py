"""`treadle schedules`: listing, adding, pausing, running and removing schedules."""

from typing import Any

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.cli.framework.tables import cell
from treadle.cli.startup.target import missing_database
from treadle.model.errors import ScheduleNotFound
from treadle.model.schedules import ScheduleInfo

_COLUMNS = ["schedule", "task", "when", "next run", "last run", "runs", "skipped"]
_name = click.argument("name")

commands = FirstByDefault(help="List schedules; add, pause, resume, run or remove one.")


def _row_of(each: ScheduleInfo) -> list[object]:
    next_run = "paused" if each.paused else each.next_run
    task = each.task if each.jobs == 1 else f"{each.task} (workflow of {each.jobs:,} jobs)"
    return [each.name, task, each.when, next_run, each.last_run, each.runs, each.skipped]


@commands.command("list", create=True)
@options.as_json
def list_schedules(app: App, as_json: bool) -> None:
    """List the schedules. This is also what plain `treadle schedules` does."""
    address = app.address
    if missing_database(app):
        app.bind("memory://")  # This lists the declared schedules without creating a database.
    schedules = app.schedules.list()
    if as_json:
        output.show_json(schedules)
    elif not schedules:
        output.say(f"There are no schedules in the namespace {app.namespace} of {address}.")
    else:
        output.show_table(_COLUMNS, map(_row_of, schedules), spare=["task", "skipped", "runs", "last run"])


@commands.command()
@_name
@options.as_json
def show(app: App, name: str, as_json: bool) -> None:
    """Show one schedule."""
    schedule = app.schedules.get(name)
    if as_json:
        output.show_json(schedule)
        return
    output.show_fields(
        **dict(zip(_COLUMNS, _row_of(schedule), strict=True)),
        last_job=schedule.last_job,
        queue=schedule.queue,
        args=output.brief(schedule.args) if schedule.args else None,
        kwargs=output.brief(schedule.kwargs) if schedule.kwargs else None,
        overlap=schedule.overlap,
        catch_up=schedule.catch_up,
    )


@commands.command(create=True)
@_name
@click.argument("task")
@calls.values
@click.option("--cron", metavar="EXPRESSION", help="When to run, such as '0 9 * * 1-5'.")
@options.seconds("--every", "Run at this interval, in place of --cron.")
@click.option("--tz", metavar="ZONE", help="The zone of --cron. By default UTC.")
@click.option("--overlap", is_flag=True, help="Run even if the last run is unfinished.")
@click.option("--catch-up", metavar="N", default=1, help="How many missed ticks to run.")
@calls.args
@calls.kwargs
@calls.queue
@calls.priority
def add(
    app: App,
    name: str,
    task: str,
    values: tuple[str, ...],
    args: str | None,
    kwargs: str | None,
    queue: str | None,
    priority: int | None,
    **timing: Any,
) -> None:
    """Add a schedule, or replace the one of that name. Values are converted as in `treadle enqueue`."""
    enqueuer = calls.task_called(app, task).using(queue=queue, priority=priority)
    call = calls.prepare(enqueuer, values, args, kwargs)
    output.say(f"Added {name}. {_next_run(app.schedules.add(name, call, **timing))}")


@commands.command()
@_name
def pause(app: App, name: str) -> None:
    """Stop a schedule from enqueueing jobs."""
    app.schedules.pause(name)
    output.say(f"Paused {name}.")


@commands.command()
@_name
def resume(app: App, name: str) -> None:
    """Let a paused schedule go on from its next tick."""
    output.say(f"Resumed {name}. {_next_run(app.schedules.resume(name))}")


@commands.command()
@_name
def run_now(app: App, name: str) -> None:
    """Enqueue an extra run, and print its id."""
    job = app.schedules.run_now(name)
    if not job.created:
        output.note("Its last run is unfinished, so no other was enqueued.")
    output.say(job.id)


@commands.command()
@_name
def remove(app: App, name: str) -> None:
    """Remove a schedule that was added at run time. Its jobs stay."""
    if not app.schedules.remove(name):
        raise ScheduleNotFound(name)
    output.say(f"Removed {name}.")


def _next_run(schedule: ScheduleInfo) -> str:
    return "It is paused." if schedule.paused else f"It runs next at {cell(schedule.next_run).text}."
