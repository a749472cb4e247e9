"""`treadle pipe`: look into pipes, and move their members."""

import sys
from typing import Annotated, Any

import typer

from treadle.app import App
from treadle.cli import output
from treadle.cli.operands import parse_json, show_strings, split_operands, task_of
from treadle.cli.options import AsJson, Namespace, Target, Url, Yes, confirm, operands, split_target
from treadle.cli.target import open_store
from treadle.engines.ops import run
from treadle.model.text import counted
from treadle.structures.pipe import Pipe, find_pipe

Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="NAME=VALUE",
        help="Set prefix, postfix, collector, or states=a,b,c. Repeatable. By default, those stored.",
    ),
]

commands = typer.Typer(no_args_is_help=True, help="Look into pipes, and move their members.")


@commands.command("list")
def list_pipes(
    target: Target = None, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """List the pipes, with their keys and states."""
    pipes = open_store(target, url, namespace).pipes()
    if as_json:
        output.show_json([pipe.settings for pipe in pipes])
    else:
        rows = ([pipe.name, pipe.settings.key("<id>", "<state>"), ", ".join(pipe.states())] for pipe in pipes)
        output.show_table(["pipe", "keys", "states"], rows)


@commands.command()
def register(
    words: Annotated[list[str], operands("PIPE")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Register the messages on standard input, a JSON array or one a line. Prints how many were new."""
    target, (name,) = split_target(words, "PIPE")
    data = sys.stdin.buffer.read()
    if data.lstrip().startswith(b"["):
        messages = parse_json("The input", data)
    else:
        messages = [
            parse_json(f"Line {at}", line) for at, line in enumerate(data.splitlines(), 1) if line.strip()
        ]
    print(_pipe(open_store(target, url, namespace, create=True), name, settings).register_messages(messages))


@commands.command()
def add(
    words: Annotated[list[str], operands("PIPE ID STATE MEMBER")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Add a string to a state. Prints 1 if it was new, else 0."""
    target, (name, id, state, member) = split_target(words, "PIPE", "ID", "STATE", "MEMBER")
    print(int(_pipe(open_store(target, url, namespace, create=True), name, settings).add(id, state, member)))


@commands.command()
def ids(
    words: Annotated[list[str], operands("PIPE [STATE]")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List the ids that have members."""
    target, (name, state) = split_operands(words, ["PIPE"], optional=1)
    show_strings(
        _pipe(open_store(target, url, namespace), name, settings).ids(state or None), as_json=as_json
    )


@commands.command()
def counts(
    words: Annotated[list[str], operands("PIPE [ID]")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Count the members in each state."""
    target, (name, id) = split_operands(words, ["PIPE"], optional=1)
    found = _pipe(open_store(target, url, namespace), name, settings).counts(id or None)
    if as_json:
        output.show_json(found)
    else:
        output.show_table(["state", "members"], found.items())


@commands.command()
def members(
    words: Annotated[list[str], operands("PIPE ID [STATE]")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Print an id's members in a state, by default the collector."""
    target, (name, id, state) = split_operands(words, ["PIPE", "ID"], optional=1)
    show_strings(
        _pipe(open_store(target, url, namespace), name, settings).members(id, state or None), as_json=as_json
    )


@commands.command()
def move(
    words: Annotated[list[str], operands("PIPE ID FROM TO")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Move an id's members to another state, and print them."""
    target, (name, *rest) = split_target(words, "PIPE", "ID", "FROM", "TO")
    show_strings(_pipe(open_store(target, url, namespace), name, settings).move(*rest), as_json=as_json)


@commands.command("next")
def move_on(
    words: Annotated[list[str], operands("PIPE ID FROM")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Move an id's members to the next state, and print them."""
    target, (name, *rest) = split_target(words, "PIPE", "ID", "FROM")
    show_strings(_pipe(open_store(target, url, namespace), name, settings).next(*rest), as_json=as_json)


@commands.command()
def merge(
    words: Annotated[list[str], operands("PIPE ID TO FROM[,FROM]...")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Copy other states' members into one, and print all that it then holds."""
    target, (name, id, state, sources) = split_target(words, "PIPE", "ID", "TO", "FROM")
    show_strings(
        _pipe(open_store(target, url, namespace), name, settings).merge(id, state, sources.split(",")),
        as_json=as_json,
    )


@commands.command()
def clear(
    words: Annotated[list[str], operands("PIPE ID STATE")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Remove an id's members from a state. Prints 1 if it had any, else 0."""
    target, (name, *rest) = split_target(words, "PIPE", "ID", "STATE")
    print(int(_pipe(open_store(target, url, namespace), name, settings).clear(*rest)))


@commands.command()
def drop(
    words: Annotated[list[str], operands("PIPE")],
    settings: Settings = None,
    yes: Yes = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Remove a whole pipe."""
    target, (name,) = split_target(words, "PIPE")
    pipe = _pipe(open_store(target, url, namespace), name, settings)
    doomed = counted(sum(pipe.counts().values()), "member")
    confirm(f"Delete {doomed} from {name}?", unless=yes)
    pipe.drop()
    output.say(f"Deleted {doomed} from {name}.")


@commands.command()
def process(
    words: Annotated[list[str], operands("PIPE TASK")],
    settings: Settings = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Give each id's collected members to a job of TASK."""
    target, (name, task) = split_target(words, "PIPE", "TASK")
    app = open_store(target, url, namespace)
    output.say(f"Enqueued {counted(len(_pipe(app, name, settings).process(task_of(app, task))), 'job')}.")


def _pipe(app: App, name: str, settings: list[str] | None) -> Pipe:
    given: dict[str, Any] = {}
    for setting in settings or ():
        option, equals, value = setting.partition("=")
        if not equals or option not in ("prefix", "postfix", "collector", "states"):
            raise typer.BadParameter(
                f"--with takes prefix=, postfix=, collector= or states=, not {setting!r}."
            )
        given[option] = value.split(",") if option == "states" else value
    return run(find_pipe(app.client, name, given))
