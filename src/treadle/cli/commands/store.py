"""`treadle store`: read and write keys."""

from typing import NoReturn

import click

from treadle.app import App
from treadle.cli.framework import options, output
from treadle.cli.framework.command import Commands
from treadle.model.text import counted

_MISSING = object()
_key = click.argument("key")
_value = click.argument("value")
_ttl = options.seconds("--ttl", "Expire the key after this long.")
_is_json = click.option("--json", "is_json", is_flag=True, help="VALUE is JSON. Otherwise it is text.")

commands = Commands(help="Read and write the key-value store.")


@commands.command()
@_key
@options.as_json
def get(app: App, key: str, as_json: bool) -> None:
    """Print a key's value, as JSON unless it is text. Exits with 1 if it is missing."""
    if (value := app.store.get(key, _MISSING)) is _MISSING:
        _fail(f"There is no key {key}.")
    output.show_value(value, as_json=as_json)


@commands.command("set", create=True)
@_key
@_value
@_ttl
@_is_json
def set_value(app: App, key: str, value: str, ttl: float | None, is_json: bool) -> None:
    """Store a value."""
    app.store.set(key, options.parse_json("VALUE", value) if is_json else value, ttl)


@commands.command(create=True)
@_key
@_value
@_ttl
@_is_json
def add(app: App, key: str, value: str, ttl: float | None, is_json: bool) -> None:
    """Store a value under a new key. Exits with 1 if the key exists."""
    if not app.store.add(key, options.parse_json("VALUE", value) if is_json else value, ttl):
        _fail(f"{key} already exists.")


@commands.command(create=True)
@_key
@click.argument("by", default=1)
@_ttl
def incr(app: App, key: str, by: int, ttl: float | None) -> None:
    """Add to a counter, and print the sum."""
    print(app.store.incr(key, by, ttl))


@commands.command()
@_key
def exists(app: App, key: str) -> None:
    """Print true, or print false and exit with 1."""
    output.show_json(found := app.store.exists(key))
    raise SystemExit(0 if found else 1)


@commands.command()
@_key
def delete(app: App, key: str) -> None:
    """Remove a key. Exits with 1 if it is missing."""
    if not app.store.delete(key):
        _fail(f"There is no key {key}.")


@commands.command()
@_key
def ttl(app: App, key: str) -> None:
    """Print the seconds that a key has left: -1 if it never expires, -2 if it is missing."""
    print(app.store.ttl(key))


@commands.command()
@_key
@click.argument("ttl", metavar="SECONDS|never")
def expire(app: App, key: str, ttl: str) -> None:
    """Give a key a new TTL. Exits with 1 if it is missing."""
    if not app.store.expire(key, None if ttl == "never" else click.FLOAT(ttl)):
        _fail(f"There is no key {key}.")


@commands.command()
@click.argument("pattern", default="*")
@options.as_json
def keys(app: App, pattern: str, as_json: bool) -> None:
    """List the keys that match a glob, such as 'user:*'."""
    output.show_strings(app.store.keys(pattern), as_json=as_json)


@commands.command()
def size(app: App) -> None:
    """Print the number of keys."""
    print(app.store.size())


@commands.command()
@options.yes
def flush(app: App, yes: bool) -> None:
    """Remove all of the namespace's keys. Jobs, priority queues and pipes stay."""
    doomed = counted(app.store.size(), "key")
    options.confirm(f"Delete {doomed} from {app.address}?", unless=yes)
    app.store.flush()
    output.say(f"Deleted {doomed}.")


def _fail(why: str) -> NoReturn:
    output.note(why)
    raise SystemExit(1)
