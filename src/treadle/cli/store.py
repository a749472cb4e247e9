"""`treadle store`: read and write keys."""

from typing import Annotated

import typer

from treadle.cli import output
from treadle.cli.enqueue import TakesNegativeNumbers
from treadle.cli.operands import number, parse_json, show_strings, split_operands, whole
from treadle.cli.options import AsJson, Namespace, Target, Url, Yes, confirm, operands, split_target
from treadle.cli.target import open_store
from treadle.model.text import counted, printable_lines

OneKey = Annotated[list[str], operands("KEY")]
Ttl = Annotated[float | None, typer.Option(metavar="SECONDS", help="Expire the key after this long.")]

commands = typer.Typer(no_args_is_help=True, help="Read and write the key-value store.")
_MISSING = object()


@commands.command()
def get(words: OneKey, url: Url = None, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """Print a key's value, as JSON unless it is text. Exits with 1 if it is missing."""
    target, (key,) = split_target(words, "KEY")
    value = open_store(target, url, namespace).store.get(key, _MISSING)
    if value is _MISSING:
        raise _no_key(key)
    if isinstance(value, str) and not as_json:
        print(printable_lines(value))
    else:
        output.show_json(value)


@commands.command("set", cls=TakesNegativeNumbers)
def set_value(
    words: Annotated[list[str], operands("KEY VALUE")],
    ttl: Ttl = None,
    is_json: Annotated[bool, typer.Option("--json", help="The value is JSON. Otherwise it is text.")] = False,
    if_absent: Annotated[bool, typer.Option("--if-absent", help="Exit with 1 if the key exists.")] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Store a value."""
    target, (key, text) = split_target(words, "KEY", "VALUE")
    value = parse_json("VALUE", text) if is_json else text
    store = open_store(target, url, namespace, create=True).store
    if not if_absent:
        store.set(key, value, ttl)
    elif not store.add(key, value, ttl):
        output.note(f"{key} already exists.")
        raise typer.Exit(1)


@commands.command(cls=TakesNegativeNumbers)
def incr(
    words: Annotated[list[str], operands("KEY [BY]")],
    ttl: Ttl = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Add to a counter, and print the sum."""
    target, (key, by) = split_operands(words, ["KEY"], optional=1)
    print(open_store(target, url, namespace, create=True).store.incr(key, whole("BY", by or "1"), ttl))


@commands.command()
def exists(words: OneKey, url: Url = None, namespace: Namespace = None) -> None:
    """Print true, or print false and exit with 1."""
    target, (key,) = split_target(words, "KEY")
    output.show_json(found := open_store(target, url, namespace).store.exists(key))
    raise typer.Exit(0 if found else 1)


@commands.command()
def delete(words: OneKey, url: Url = None, namespace: Namespace = None) -> None:
    """Remove a key. Exits with 1 if it is missing."""
    target, (key,) = split_target(words, "KEY")
    if not open_store(target, url, namespace).store.delete(key):
        raise _no_key(key)


@commands.command()
def ttl(words: OneKey, url: Url = None, namespace: Namespace = None) -> None:
    """Print the seconds that a key has left: -1 if it never expires, -2 if it is missing."""
    target, (key,) = split_target(words, "KEY")
    print(open_store(target, url, namespace).store.ttl(key))


@commands.command()
def expire(
    words: Annotated[list[str], operands("KEY SECONDS|never")], url: Url = None, namespace: Namespace = None
) -> None:
    """Give a key a new TTL. Exits with 1 if it is missing."""
    target, (key, seconds) = split_target(words, "KEY", "SECONDS")
    lifetime = None if seconds == "never" else number("SECONDS", seconds)
    if not open_store(target, url, namespace).store.expire(key, lifetime):
        raise _no_key(key)


@commands.command()
def keys(
    words: Annotated[list[str] | None, operands("[PATTERN]")] = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """List the keys that match a glob, such as 'user:*'."""
    target, (pattern,) = split_operands(words, [], optional=1)
    show_strings(open_store(target, url, namespace).store.keys(pattern or "*"), as_json=as_json)


@commands.command()
def size(target: Target = None, url: Url = None, namespace: Namespace = None) -> None:
    """Print the number of keys."""
    print(open_store(target, url, namespace).store.size())


@commands.command()
def flush(target: Target = None, yes: Yes = False, url: Url = None, namespace: Namespace = None) -> None:
    """Remove all of the namespace's keys. Jobs, priority queues and pipes stay."""
    app = open_store(target, url, namespace)
    doomed = counted(app.store.size(), "key")
    confirm(f"Delete {doomed} from {app.address}?", unless=yes)
    app.store.flush()
    output.say(f"Deleted {doomed}.")


def _no_key(key: str) -> typer.Exit:
    output.note(f"There is no key {key}.")
    return typer.Exit(1)
