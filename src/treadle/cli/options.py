"""The arguments and options that commands share.

A command with no operands takes `target: Target = None`. One that has some takes
`words: Annotated[list[str], operands("ID")]`, and parts the app from them with `split_target`.
"""

import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from treadle.cli.target import is_local, names_an_app
from treadle.model import limits

_APP_HELP = "APP is your app, as module:attribute, a module or a .py file; by default $TREADLE_APP."

Target = Annotated[
    str | None,
    typer.Argument(
        metavar="[APP]", envvar="TREADLE_APP", show_envvar=False, show_default=False, help=_APP_HELP
    ),
]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The store. By default the app's, else $TREADLE_URL, else sqlite:///treadle.db.",
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", metavar="NAME", help="The namespace. By default the app's, else treadle."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Only a terminal is ever asked.")]


class Command(TyperCommand):
    """Its usage line shows operands as they were written, where Typer would add brackets of its own."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *(each.metavar or str(each.name).upper() for each in arguments)]


class FirstByDefault(TyperGroup):
    """A group that runs its first command when none is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else [next(iter(self.commands)), *args])


def confirm(question: str, *, unless: bool) -> None:
    if not unless and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm(question, abort=True, err=True)


def operands(usage: str) -> Any:
    return typer.Argument(metavar=f"[APP] {usage}", show_default=False, help=_APP_HELP)


def split_target(words: list[str] | None, *needed: str, more: bool = False) -> tuple[str | None, list[str]]:
    """The app, and the operands after it: one for each name in `needed`, and any others if `more` allows.

    An id such as `order:new` looks like an app, so a word that is needed as an operand stays one.
    """
    words = words or []
    if len(words) > len(needed):
        leads = not more or names_an_app(words[0])
    else:
        leads = bool(words) and ":" in words[0] and is_local(words[0])
    target, rest = (words[0], words[1:]) if leads else (os.environ.get("TREADLE_APP") or None, words)
    if len(rest) < len(needed):
        raise typer.BadParameter(f"{needed[len(rest)]} is missing.")
    if len(rest) > len(needed) and not more:
        raise typer.BadParameter(f"{rest[len(needed)]!r} is one argument too many.")
    return target, rest


def split_pairs(what: str, words: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals) or name in pairs:
            raise limits.refuse(what, "NAME=VALUE, with each name given once", word)
        pairs[name] = value
    return pairs
