"""`treadle lanes`: the largest backlogs; pausing and resuming a lane."""

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.model.text import counted

_lane = click.argument("name", metavar="LANE")

commands = FirstByDefault(help="Show the lanes with the largest backlogs; pause or resume one.")


@commands.command("list")
@options.only_task
@options.only_queue
@click.option("--limit", "-n", metavar="N", default=20, help="The most lanes to show, besides paused ones.")
@options.as_json
def list_lanes(app: App, task: str | None, queue: str | None, limit: int, as_json: bool) -> None:
    """List the lanes with the most pending jobs. This is also what plain `treadle lanes` does."""
    lanes = app.lanes(limit, queue=queue, task=calls.full_name(app, task))
    if as_json:
        output.show_json(lanes)
    elif not lanes:
        output.say("No lane has pending jobs or is paused.")
    else:
        output.show_table(
            ["lane", "pending", "paused until", "tasks"],
            (
                [
                    each.name,
                    each.pending,
                    each.paused_until or ("no end" if each.paused else None),
                    ", ".join(each.tasks),
                ]
                for each in lanes
            ),
            spare=["tasks"],
        )


@commands.command(create=True)
@_lane
@click.option("--for", "duration", type=float, metavar="SECONDS", help="Resume it after this long.")
def pause(app: App, name: str, duration: float | None) -> None:
    """Stop workers from starting a lane's jobs, in every task and queue. Running jobs finish."""
    app.lane(name).pause(duration)
    lane = app.lane(name).info()
    until = f"{lane.paused_until.astimezone():%Y-%m-%d %H:%M:%S}" if lane.paused_until else "it is resumed"
    output.say(f"Paused {name} until {until}. It has {counted(lane.pending, 'pending job')}.")


@commands.command()
@_lane
def resume(app: App, name: str) -> None:
    """Let workers start a paused lane's jobs again."""
    was_paused = app.lane(name).info().paused
    app.lane(name).resume()
    output.say(f"Resumed {name}." if was_paused else f"{name} was not paused.")
