"""`treadle pipe`: look into pipes, and move their members."""

import sys
from typing import Any

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import AppCommand, Commands
from treadle.engines.ops import run
from treadle.model.text import counted
from treadle.structures.pipe import Pipe, find_pipe

_id = click.argument("id")
_state = click.argument("state")
_any_id = click.argument("id", required=False)
_any_state = click.argument("state", required=False)

_PIPE_PARAMETERS = [
    click.Argument(["name"], metavar="PIPE"),
    click.Option(["--states"], metavar="A,B", help="The pipe's states. By default the stored ones."),
    click.Option(
        ["--prefix"], metavar="TEXT", help="The start of the pipe's keys. By default the stored one."
    ),
    click.Option(
        ["--postfix"], metavar="TEXT", help="The end of the pipe's keys. By default the stored one."
    ),
    click.Option(["--collector"], metavar="STATE", help="The pipe's first state. By default the stored one."),
]


class _PipeCommand(AppCommand):
    """A command that acts on one pipe. Its function takes the pipe's parameters as `**pipe`, to pass to `_find`."""

    def __init__(self, *args: Any, params: list[click.Parameter], **kwargs: Any) -> None:
        super().__init__(*args, params=[*_PIPE_PARAMETERS, *params], **kwargs)


commands = Commands(help="Look into pipes, and move their members.")
commands.command_class = _PipeCommand


def _find(app: App, name: str, states: str | None, **others: str | None) -> Pipe:
    given = {"states": None if states is None else states.split(","), **others}
    settings = {option: value for option, value in given.items() if value is not None}
    return run(find_pipe(app.client, name, settings))


@commands.command("list", cls=AppCommand)
@options.as_json
def list_pipes(app: App, as_json: bool) -> None:
    """List the pipes, with their keys and states."""
    pipes = app.pipes()
    if as_json:
        output.show_json([pipe.settings for pipe in pipes])
    else:
        rows = ([pipe.name, pipe.settings.key("<id>", "<state>"), ", ".join(pipe.states())] for pipe in pipes)
        output.show_table(["pipe", "keys", "states"], rows)


@commands.command(create=True)
def register_messages(app: App, **pipe: Any) -> None:
    """Register the messages on standard input, a JSON array or one a line. Prints how many were new."""
    data = sys.stdin.buffer.read()
    if data.lstrip().startswith(b"["):
        messages = options.parse_json("The input", data)
    else:
        lines = enumerate(data.splitlines(), 1)
        messages = [options.parse_json(f"Line {at}", line) for at, line in lines if line.strip()]
    print(_find(app, **pipe).register_messages(messages))


@commands.command(create=True)
@_id
@_state
@click.argument("member")
def add(app: App, id: str, state: str, member: str, **pipe: Any) -> None:
    """Add a string to a state. Prints 1 if it was new, else 0."""
    print(int(_find(app, **pipe).add(id, state, member)))


@commands.command()
@_any_state
@options.as_json
def ids(app: App, state: str | None, as_json: bool, **pipe: Any) -> None:
    """List the ids that have members."""
    output.show_strings(_find(app, **pipe).ids(state), as_json=as_json)


@commands.command()
@_any_id
@options.as_json
def counts(app: App, id: str | None, as_json: bool, **pipe: Any) -> None:
    """Count the members in each state."""
    found = _find(app, **pipe).counts(id)
    if as_json:
        output.show_json(found)
    else:
        output.show_table(["state", "members"], found.items())


@commands.command()
@_id
@_any_state
@options.as_json
def members(app: App, id: str, state: str | None, as_json: bool, **pipe: Any) -> None:
    """Print an id's members in a state, by default the collector."""
    output.show_strings(_find(app, **pipe).members(id, state), as_json=as_json)


@commands.command()
@_id
@click.argument("source")
@click.argument("to", metavar="TARGET")
@options.as_json
def move(app: App, id: str, source: str, to: str, as_json: bool, **pipe: Any) -> None:
    """Move an id's members to another state, and print them."""
    output.show_strings(_find(app, **pipe).move(id, source, to), as_json=as_json)


@commands.command("next")
@_id
@_state
@options.as_json
def move_on(app: App, id: str, state: str, as_json: bool, **pipe: Any) -> None:
    """Move an id's members from a state to the next, and print them."""
    output.show_strings(_find(app, **pipe).next(id, state), as_json=as_json)


@commands.command()
@_id
@click.argument("to", metavar="TARGET")
@click.argument("sources", metavar="SOURCE[,SOURCE]...")
@options.as_json
def merge(app: App, id: str, to: str, sources: str, as_json: bool, **pipe: Any) -> None:
    """Copy other states' members into one, and print all that it then holds."""
    output.show_strings(_find(app, **pipe).merge(id, to, sources.split(",")), as_json=as_json)


@commands.command()
@_id
@_state
def clear(app: App, id: str, state: str, **pipe: Any) -> None:
    """Remove an id's members from a state. Prints 1 if it had any, else 0."""
    print(int(_find(app, **pipe).clear(id, state)))


@commands.command()
@options.yes
def drop(app: App, yes: bool, **pipe: Any) -> None:
    """Remove a whole pipe."""
    found = _find(app, **pipe)
    doomed = counted(sum(found.counts().values()), "member")
    options.confirm(f"Delete {doomed} from {found.name}?", unless=yes)
    found.drop()
    output.say(f"Deleted {doomed} from {found.name}.")


@commands.command()
@click.argument("task")
@click.option("--id", metavar="ID", help="Process only this id.")
def process(app: App, task: str, id: str | None, **pipe: Any) -> None:
    """Give each id's collected members to a job of TASK."""
    jobs = _find(app, **pipe).process(calls.task_called(app, task), id)
    output.say(f"Enqueued {counted(len(jobs), 'job')}.")
