"""`treadle schedules`: listing, adding, pausing, running and removing schedules."""

from typing import Annotated

import typer

from treadle.cli import output
from treadle.cli.enqueue import TakesNegativeNumbers, prepare_call, task_called
from treadle.cli.options import AsJson, FirstByDefault, Namespace, Target, Url, operands, split_target
from treadle.cli.target import open_store
from treadle.model.errors import ScheduleNotFound
from treadle.model.schedules import ScheduleInfo

OneName = Annotated[list[str], operands("NAME")]

commands = typer.Typer(cls=FirstByDefault, help="List schedules; add, pause, resume, run or remove one.")


@commands.command("list")
def list_all(
    target: Target = None, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """List the schedules. This is also what plain `treadle schedules` does."""
    app = open_store(target, url, namespace, create=target is not None)
    schedules = app.schedules.list()
    if as_json:
        output.show_json(schedules)
    elif not schedules:
        output.say(f"There are no schedules in the namespace {app.namespace} of {app.address}.")
    else:
        output.show_table(
            ["name", "task", "when", "next run", "last run", "runs", "skipped"],
            (
                [
                    each.name,
                    each.task,
                    each.when,
                    "paused" if each.paused else each.next_run,
                    each.last_run,
                    each.runs,
                    each.skipped,
                ]
                for each in schedules
            ),
            spare=["task", "skipped", "runs", "last run"],
        )


@commands.command(cls=TakesNegativeNumbers)
def add(
    words: Annotated[list[str], operands("NAME TASK [VALUE]... [NAME=VALUE]...")],
    cron: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="Such as '0 9 * * 1-5'.")] = None,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The zone of --cron. By default UTC.")
    ] = None,
    every: Annotated[float | None, typer.Option(metavar="SECONDS", help="An interval instead.")] = None,
    overlap: Annotated[
        bool, typer.Option("--overlap", help="Run even if the last run is unfinished.")
    ] = False,
    catch_up: Annotated[int, typer.Option(metavar="N", help="How many missed ticks to run.")] = 1,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="Another queue than the task's.")] = None,
    priority: Annotated[int | None, typer.Option(metavar="N", help="A larger one runs first.")] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Add a schedule, or replace the one of that name. Values are converted as in `treadle enqueue`."""
    target, (name, task, *values) = split_target(words, "NAME", "TASK", more=True)
    app = open_store(target, url, namespace, create=True)
    call = prepare_call(task_called(app, task).using(queue=queue, priority=priority), values, None, None)
    added = app.schedules.add(name, call, cron=cron, every=every, tz=tz, overlap=overlap, catch_up=catch_up)
    output.say(f"Added {name}. {_outlook(added)}")


@commands.command()
def pause(words: OneName, url: Url = None, namespace: Namespace = None) -> None:
    """Stop a schedule from enqueueing jobs."""
    target, (name,) = split_target(words, "NAME")
    open_store(target, url, namespace).schedules.pause(name)
    output.say(f"Paused {name}.")


@commands.command()
def resume(words: OneName, url: Url = None, namespace: Namespace = None) -> None:
    """Let a paused schedule go on from its next tick."""
    target, (name,) = split_target(words, "NAME")
    output.say(f"Resumed {name}. {_outlook(open_store(target, url, namespace).schedules.resume(name))}")


@commands.command()
def run(words: OneName, url: Url = None, namespace: Namespace = None) -> None:
    """Enqueue an extra run now, and print its id."""
    target, (name,) = split_target(words, "NAME")
    job = open_store(target, url, namespace).schedules.run_now(name)
    if not job.created:
        output.note("Its last run is unfinished, so no other was enqueued.")
    output.say(job.id)


@commands.command()
def remove(words: OneName, url: Url = None, namespace: Namespace = None) -> None:
    """Remove a schedule that was added at run time. Its jobs stay."""
    target, (name,) = split_target(words, "NAME")
    if not open_store(target, url, namespace).schedules.remove(name):
        raise ScheduleNotFound(name)
    output.say(f"Removed {name}.")


def _outlook(schedule: ScheduleInfo) -> str:
    return "It is paused." if schedule.paused else f"It runs next at {output.cell(schedule.next_run)}."
