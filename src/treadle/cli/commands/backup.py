"""`treadle backup`: copy a live SQLite database."""

from pathlib import Path

import click

from treadle.app import App
from treadle.cli.framework import options, output
from treadle.cli.framework.command import AppCommand
from treadle.engines.sqlite.backup import back_up
from treadle.engines.sqlite.engine import SQLiteEngine
from treadle.model.errors import InvalidOption


@click.command(cls=AppCommand)
@click.argument("file", type=Path)
@options.force
def backup(app: App, file: Path, force: bool) -> None:
    """Copy a SQLite store while it is in use. The copy has all its namespaces."""
    engine = app.client.engine
    if not isinstance(engine, SQLiteEngine):
        raise InvalidOption("This copies SQLite stores. Redis has its own way: redis-cli --rdb FILE.")
    back_up(engine.database, file, replace=force)
    output.say(f"Copied {engine.database.path} to {file.absolute()}.")
