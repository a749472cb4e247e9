"""Operands and output that the commands for shared state have in common."""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import typer

from treadle.app import App
from treadle.cli import output
from treadle.cli.target import is_local, names_an_app
from treadle.model import limits
from treadle.model.text import printable
from treadle.tasks.task import Enqueuer


def split_operands(
    words: list[str] | None, needed: Sequence[str], optional: int
) -> tuple[str | None, list[str]]:
    """The app, then the needed operands, then the optional ones, each "" if it was left out.

    Names such as `mail:urgent` look like apps, so the first word is one only if its module exists.
    """
    words, most = words or [], len(needed) + optional
    leads = bool(words) and (_is_an_app(words[0]) or (len(words) > most and is_local(words[0])))
    target, rest = (words[0], words[1:]) if leads else (os.environ.get("TREADLE_APP") or None, words)
    if len(rest) < len(needed):
        raise typer.BadParameter(f"{needed[len(rest)]} is missing.")
    if len(rest) > most:
        raise typer.BadParameter(f"{rest[most]!r} is one argument too many.")
    return target, rest + [""] * (most - len(rest))


def _is_an_app(word: str) -> bool:
    if not names_an_app(word) or not (":" in word or word.endswith(".py")):
        return False
    package = word.partition(":")[0].partition(".")[0]
    return is_local(word) or (
        package.isidentifier() and package not in sys.stdlib_module_names and bool(find_spec(package))
    )


def whole(operand: str, word: str) -> int:
    try:
        return int(word)
    except ValueError:
        raise typer.BadParameter(f"{operand} must be a whole number, not {word!r}.") from None


def number(operand: str, word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise typer.BadParameter(f"{operand} must be a number, not {word!r}.") from None


def parse_json(operand: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{operand} is not JSON: {error}.") from None


def show_strings(strings: list[str], *, as_json: bool) -> None:
    """One a line, with control characters spelt out; JSON gives them exactly."""
    if as_json:
        output.show_json(strings)
    elif strings:
        print("\n".join(map(printable, strings)), flush=True)


def task_of(app: App, name: str) -> Enqueuer[..., Any]:
    """With an app that has tasks, a misspelt name is refused, since its jobs would never run."""
    if app.registry.tasks:
        limits.one_of("TASK", name, sorted(app.registry.tasks))
    return app.task_named(name)
