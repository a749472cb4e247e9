"""Reads a task's name and its arguments from a command line."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import click

from treadle.app import App
from treadle.cli.framework.options import parse_json, split_pairs
from treadle.client.profiles import read_task_defaults
from treadle.codec.shapes import Mode
from treadle.engines.ops import run
from treadle.model import limits
from treadle.model.errors import UnknownTask
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer

values = click.argument("values", nargs=-1, metavar="[VALUE]... [NAME=VALUE]...")
args = click.option("--args", metavar="JSON", help="The arguments, as an array.")
kwargs = click.option("--kwargs", metavar="JSON", help="The keyword arguments, as an object.")
queue = click.option("--queue", "-q", metavar="NAME", help="Use this queue in place of the task's own.")
priority = click.option(
    "--priority", "-p", type=int, metavar="N", help="The priority. A job with a larger number runs first."
)


def _tasks_called(app: App, name: str) -> list[str]:
    """The tasks that a name could mean: `resize` is short for `shop.resize`."""
    known = app.registry.tasks
    meant = [name] if name in known else [each for each in known if each.endswith(f".{name}")]
    if len(meant) > 1:
        raise UnknownTask(f"{name!r} could be {' or '.join(meant)}. Give the whole name.")
    return meant


def full_name(app: App, task: str | None) -> str | None:
    """Expand a task's short name for use in a filter. An unknown name is kept, since jobs outlive their tasks."""
    return task and next(iter(_tasks_called(app, task)), task)


def task_called(app: App, name: str) -> Enqueuer[..., Any]:
    """Return the task that a full or short name means, or raise UnknownTask.

    An app that defines no tasks may name any task, which then gets the queue and priority that workers have for it.
    """
    known = app.registry.tasks
    if meant := _tasks_called(app, name):
        return app.task_named(meant[0])
    if known:
        hint = nearest(name, known) or f" It has: {', '.join(sorted(known))}."
        raise UnknownTask(f"The app has no task {name!r}.{hint}")
    task = app.task_named(name)
    defaults = run(read_task_defaults(app.client.engine)).get(name)
    return task.using(queue=defaults.queue, priority=defaults.priority) if defaults else task


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name closest to a misspelt one, or "" if none is close."""
    spellings = {(each if "." in name else each.rpartition(".")[2]): each for each in known}
    return "".join(
        f" Did you mean {spellings[near]}?" for near in difflib.get_close_matches(name, spellings, 1)
    )


def prepare(
    task: Enqueuer[..., Any], values: Sequence[str], args: str | None, kwargs: str | None
) -> Call[Any]:
    """Prepare a call from the words of a command line, or from the JSON of --args and --kwargs."""
    if args is None and kwargs is None:
        named = [value for value in values if "=" in value and value.partition("=")[0].isidentifier()]
        positional = [value for value in values if value not in named]
        return task.converting(Mode.TEXT).prepare(*positional, **split_pairs("An argument", named))
    if values:
        raise click.UsageError("Give the arguments as words, or with --args and --kwargs, not both.")
    return task.converting(Mode.PLAIN).prepare(
        *_parsed("--args", args, list), **_parsed("--kwargs", kwargs, dict)
    )


def _parsed(option: str, text: str | None, kind: type[Any]) -> Any:
    value = kind() if text is None else parse_json(option, text)
    if type(value) is not kind:
        raise limits.refuse(option, f"a JSON {'array' if kind is list else 'object'}", text)
    return value
