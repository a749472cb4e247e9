"""`treadle backup`: copy a live SQLite database."""

from pathlib import Path
from typing import Annotated

import typer

from treadle.cli import output
from treadle.cli.options import Url, operands, split_target
from treadle.cli.target import open_store
from treadle.model.errors import InvalidOption


def backup(
    words: Annotated[list[str], operands("FILE")],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    url: Url = None,
) -> None:
    """Copy a SQLite store while it is in use. The copy has all its namespaces."""
    from treadle.engines.sqlite.backup import back_up
    from treadle.engines.sqlite.engine import SQLiteEngine

    target, (file,) = split_target(words, "FILE")
    engine = open_store(target, url, None).client.engine
    if not isinstance(engine, SQLiteEngine):
        raise InvalidOption("This copies SQLite stores. Redis has its own way: redis-cli --rdb FILE.")
    back_up(engine.database, Path(file), replace=force)
    output.say(f"Copied {engine.database.path} to {Path(file).absolute()}.")
