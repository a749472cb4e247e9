"""`treadle limits`: overriding the limits that tasks declare."""

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.policy.throttling import Limit

_name = click.argument("name")
_lane = click.option("--lane", metavar="LANE", help="Only for this lane.")

commands = FirstByDefault(help="Override the limit of a task, a shared limit or one lane.")


@commands.command("list")
@options.as_json
def list_overrides(app: App, as_json: bool) -> None:
    """List the overrides. This is also what plain `treadle limits` does."""
    overrides = app.limits.list()
    if as_json:
        output.show_json(overrides)
    elif not overrides:
        output.say("No limit is overridden. `treadle queues` shows those that tasks declare.")
    else:
        output.show_table(
            ["name", "lane", "limit"], ([each.name, each.lane, str(each.limit)] for each in overrides)
        )


@commands.command("set")
@_name
@click.option("--running", type=int, metavar="N", help="The most jobs at once.")
@click.option("--rate", metavar="RATE", help="The most starts in a period, such as 100/s or 5/10m.")
@_lane
def set_override(app: App, name: str, running: int | None, rate: str | None, lane: str | None) -> None:
    """Replace the limit of the task or shared limit NAME, until it is cleared."""
    if running is None and rate is None:
        raise click.UsageError("Give --running, --rate or both.")
    name, limit = calls.full_name(app, name) or name, Limit(running=running, rate=rate)
    app.limits.set(name, limit, lane=lane)
    output.say(f"The limit of {_subject(name, lane)} is now: {limit}.")


@commands.command()
@_name
@_lane
def clear(app: App, name: str, lane: str | None) -> None:
    """Go back to the limit that the code declares."""
    name = calls.full_name(app, name) or name
    was_set = app.limits.clear(name, lane=lane)
    output.say(f"The limit of {_subject(name, lane)} {'is no longer' if was_set else 'was not'} overridden.")


def _subject(name: str, lane: str | None) -> str:
    return f"{name} for the lane {lane}" if lane else name
