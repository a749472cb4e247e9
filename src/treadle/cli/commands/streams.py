"""`treadle streams`: list an app's streams, and stop or restart one."""

import click

from treadle.app import App
from treadle.cli.framework import options, output
from treadle.cli.framework.command import FirstByDefault

_name = click.argument("name")

commands = FirstByDefault(help="List an app's streams; stop or restart one.")


@commands.command("list")
@options.as_json
def list_streams(app: App, as_json: bool) -> None:
    """List the streams, with their cursors. This is also what plain `treadle streams` does."""
    streams = app.streams()
    if as_json:
        output.show_json(streams)
    elif not streams:
        output.say("There are no streams. They are declared in code, so name the app that has them.")
    else:
        output.show_table(
            ["stream", "state", "jobs", "cursor"],
            ([each.name, each.state, each.jobs, output.brief(each.cursor)] for each in streams),
        )
        for each in streams:
            if each.error:
                output.say(f"Error in {each.name}: {each.error}", "red")


@commands.command()
@_name
def stop(app: App, name: str) -> None:
    """Stop a stream until it is restarted. It keeps its cursor."""
    app.stream_named(name).stop()
    output.say(f"Stopped {name}.")


@commands.command()
@_name
@click.option(
    "--cursor", metavar="JSON", help="The cursor to resume from. Use null to start from the beginning."
)
def restart(app: App, name: str, cursor: str | None) -> None:
    """Run a stream again, by default from its last checkpoint."""
    stream = app.stream_named(name)
    if cursor is None:
        stream.restart()
    else:
        stream.restart(stream.cursor_from(options.parse_json("--cursor", cursor)))
    output.say(f"Restarted {name}.")
