"""The options that commands share, and the reading of their values."""

import json
import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, TypeVar

import click

from treadle.model import limits
from treadle.model.jobs import State

F = TypeVar("F", bound=Callable[..., Any])


def some_of(choices: type[StrEnum], flag: str, *names: str, about: str) -> Callable[[F], F]:
    """Make a repeatable option that takes the values of an enum. Its help is `about`, followed by those values."""
    kind = click.Choice([each.value for each in choices])
    help = f"{about} The choices are {', '.join(choices)}. Repeatable."
    return click.option(flag, *names, type=kind, metavar=flag[2:].upper(), multiple=True, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="Do not ask for confirmation. The command asks only when it runs in a terminal.",
)
force = click.option("--force", is_flag=True, help="Replace FILE if it exists.")
order = click.option(
    "--order",
    type=click.Choice(["desc", "asc"]),
    default="desc",
    help="Whether the highest (desc) or the lowest (asc) comes first.",
)
only_task = click.option("--task", "-t", metavar="TASK", help="Only this task's jobs.")
only_queue = click.option("--queue", "-q", metavar="NAME", help="Only this queue's jobs.")
only_tag = click.option("--tag", metavar="TAG", help="Only the jobs that have this tag.")
only_states = some_of(State, "--state", "-s", "states", about="Only jobs in this state.")
log_level = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The lowest level of message to log.",
)
log_format = click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="The format of log lines.",
)


def seconds(name: str, about: str, default: float | None = None) -> Callable[[F], F]:
    return click.option(name, type=float, metavar="SECONDS", default=default, help=about)


def confirm(question: str, *, unless: bool) -> None:
    if not unless and sys.stdin.isatty() and sys.stderr.isatty():
        click.confirm(question, abort=True, err=True)


def parse_json(what: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{what} is not JSON: {error}.") from None


def split_pairs(what: str, words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals) or name in pairs:
            raise limits.refuse(what, "NAME=VALUE, with each name given once", word)
        pairs[name] = value
    return pairs
