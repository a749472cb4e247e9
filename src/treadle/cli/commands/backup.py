"""`treadle backup`: copy a live SQLite database."""

from pathlib import Path

import click

from treadle.app import App
from treadle.cli.framework import options, output
from treadle.cli.framework.command import AppCommand
from treadle.engines import admin_of


@click.command(cls=AppCommand)
@click.argument("file", type=Path)
@options.force
def backup(app: App, file: Path, force: bool) -> None:
    """Copy a SQLite store while it is in use. The copy has all its namespaces."""
    source = admin_of(app.client.engine).back_up(file, replace=force)
    output.say(f"Copied {source} to {file.absolute()}.")
