"""`treadle export`, `import` and `migrate`: move a namespace to another store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import click
from rich.progress import TextColumn

from treadle import moving
from treadle.app import App
from treadle.cli.framework import options, output, screen
from treadle.cli.framework.command import AppCommand
from treadle.cli.startup.target import open_store


@click.command(cls=AppCommand)
@click.argument("file")
@options.force
@options.as_json
def export(app: App, file: str, force: bool, as_json: bool) -> None:
    """Write a namespace to a file, with gzip if it is named .gz. Stop its workers first."""
    with _progress("Exporting") as progress:
        counts = moving.export_to(app, file, replace=force, progress=progress)
    _report(counts, f"Exported the namespace {app.namespace} on {app.address} to {file}.", as_json)


@click.command("import", cls=AppCommand, create=True)
@click.argument("file")
@options.as_json
def import_(app: App, file: str, as_json: bool) -> None:
    """Check an export file, then store it in an empty namespace. Repeat it if it is interrupted."""
    with _progress("Importing") as progress:
        counts = moving.import_from(app, file, progress=progress)
    _report(counts, f"Imported {file} into the namespace {app.namespace} on {app.address}.", as_json)


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@click.option("--namespace", metavar="NAME", default="treadle", help="The namespace to copy.")
@click.option(
    "--to-namespace", metavar="NAME", help="The namespace's name in TO. By default it keeps its name."
)
@options.as_json
def migrate(source: str, target: str, namespace: str, to_namespace: str | None, as_json: bool) -> None:
    """Copy a namespace to another store. Stop its workers first, and repeat it if it is interrupted.

    FROM and TO are the URLs of the stores.
    """
    old = open_store(None, source, namespace)
    new = open_store(None, target, to_namespace or namespace, create=True)
    with _progress("Copying") as progress:
        counts = moving.migrate(old, new, progress=progress)
    _report(counts, f"Copied the namespace {namespace} on {old.address} to {new.address}.", as_json)


@contextmanager
def _progress(description: str) -> Iterator[Callable[[int], None]]:
    with screen.progress(TextColumn("{task.completed:,}")) as bars:
        yield partial(bars.advance, bars.add_task(description, total=None))


def _report(counts: dict[str, int], summary: str, as_json: bool) -> None:
    if as_json:
        output.show_json(counts)
        return
    output.say(summary)
    if counts:
        output.show_table(["", ""], counts.items())
    else:
        output.note("It was empty. Check the URL and --namespace.")
