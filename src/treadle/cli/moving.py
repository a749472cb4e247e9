"""`treadle export`, `import` and `migrate`: move a namespace to another store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from treadle.cli import output
from treadle.cli.options import AsJson, Namespace, Url, operands, split_target
from treadle.cli.target import open_store


def export(
    words: Annotated[list[str], operands("FILE")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Write a namespace to a file, with gzip if it is named .gz. Stop its workers first."""
    from treadle.moving import export_to

    target, (file,) = split_target(words, "FILE")
    app = open_store(target, url, namespace)
    with _progress("Exporting") as progress:
        counts = export_to(app, file, replace=force, progress=progress)
    _report(counts, f"Exported the namespace {app.namespace} on {app.address} to {file}.", as_json)


def import_(
    words: Annotated[list[str], operands("FILE")],
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Check an export file, then store it in an empty namespace. Repeat it if it is interrupted."""
    from treadle.moving import import_from

    target, (file,) = split_target(words, "FILE")
    app = open_store(target, url, namespace, create=True)
    with _progress("Importing") as progress:
        counts = import_from(app, file, progress=progress)
    _report(counts, f"Imported {file} into the namespace {app.namespace} on {app.address}.", as_json)


def migrate(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The URL of the store to read.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The URL of the store to fill.")],
    namespace: Annotated[str, typer.Option(metavar="NAME", help="The namespace to copy.")] = "treadle",
    to_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its name in TO. By default the same.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a namespace to another store. Stop its workers first, and repeat it if it is interrupted."""
    from treadle import moving

    old = open_store(None, source, namespace)
    new = open_store(None, target, to_namespace or namespace, create=True)
    with _progress("Copying") as progress:
        counts = moving.migrate(old, new, progress=progress)
    _report(counts, f"Copied the namespace {namespace} on {old.address} to {new.address}.", as_json)


@contextmanager
def _progress(description: str) -> Iterator[Callable[[int], None]]:
    with output.progress() as bars:
        bar, done = bars.add_task(description, total=None, detail=""), 0

        def advance(things: int) -> None:
            nonlocal done
            done += things
            bars.update(bar, detail=f"{done:,}")

        yield advance


def _report(counts: dict[str, int], summary: str, as_json: bool) -> None:
    if as_json:
        output.show_json(counts)
        return
    output.say(summary)
    if counts:
        output.show_table(["", ""], counts.items())
    else:
        output.note("It was empty. Check the URL and --namespace.")
