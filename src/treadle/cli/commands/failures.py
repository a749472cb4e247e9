"""`treadle failures`: failed jobs by their cause; retrying or deleting a group."""

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.client.actions import PAST_TENSE
from treadle.client.failures import FailureGroup
from treadle.engines.ops import run
from treadle.engines.records import Action
from treadle.model.text import counted

_id = click.argument("id")

commands = FirstByDefault(help="Group failed jobs by their cause; retry or delete a group.")


@commands.command("list")
@options.only_task
@click.option("--limit", "-n", metavar="N", default=100, help="The most groups to show.")
@options.as_json
def list_failures(app: App, task: str | None, limit: int, as_json: bool) -> None:
    """List the groups, the largest first. This is also what plain `treadle failures` does."""
    groups = app.failures(calls.full_name(app, task), limit)
    if as_json:
        output.show_json([group.info() for group in groups])
    elif not groups:
        output.say("No job has failed.")
    else:
        output.show_table(
            ["id", "jobs", "task", "error", "place", "first", "last"],
            (
                [each.id, each.count, each.task, each.error_type, each.place, each.first_at, each.last_at]
                for each in groups
            ),
            spare=["first", "last"],
        )


@commands.command()
@_id
@options.as_json
def show(app: App, id: str, as_json: bool) -> None:
    """Show one group, with the traceback of the job that failed last."""
    group = app.failure(id)
    if as_json:
        output.show_json(group.info())
        return
    output.show_fields(
        id=group.id,
        task=group.task,
        jobs=group.count,
        place=group.place,
        first=group.first_at,
        last=group.last_at,
        sample=group.sample.id,
        error=group.sample.error,
    )
    if group.sample.traceback:
        output.say_lines(f"\n{group.sample.traceback.rstrip()}")


@commands.command()
@_id
@options.yes
def retry(app: App, id: str, yes: bool) -> None:
    """Run a group's jobs again."""
    _change("retry", app.failure(id), yes)


@commands.command()
@_id
@options.yes
def delete(app: App, id: str, yes: bool) -> None:
    """Delete a group's jobs."""
    _change("delete", app.failure(id), yes)


def _change(action: Action, group: FailureGroup, yes: bool) -> None:
    """Change the jobs that the question has counted, and none that fail while it waits for its answer."""
    options.confirm(
        f"{action.title()} {counted(group.count, 'job')} that failed with {group.error_type}?", unless=yes
    )
    output.say(f"{PAST_TENSE[action]} {counted(run(group.change(action, group.last_at)), 'job')}.")
