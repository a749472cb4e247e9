"""`treadle download`: save a URL as a file, with a progress bar."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import click
from rich.progress import DownloadColumn, TransferSpeedColumn

from treadle.cli.framework import options, output, screen
from treadle.ingest.download import download as save
from treadle.model.errors import InvalidOption
from treadle.model.text import printable


@click.command()
@click.argument("url")
@click.argument("path", type=Path, required=False)
@click.option("--parts", metavar="N", default=4, help="The most connections at once.")
@click.option("--checksum", metavar="NAME:HEX", help="The expected checksum, such as sha256:9f86...")
@click.option("--header", "-H", metavar="'NAME: VALUE'", multiple=True, help="A request header. Repeatable.")
@click.option("--retries", metavar="N", default=5, help="How many times to retry while no progress is made.")
@options.seconds("--timeout", "Give up a connection that is silent for this long.", 30)
def download(url: str, path: Path | None, header: tuple[str, ...], **settings: Any) -> None:
    """Save a URL as a file, in parallel parts. Run it again to resume.

    PATH is a file, or a folder to put it in.
    """
    if any(":" not in each for each in header):
        raise InvalidOption("Write a header as 'Name: value'.")
    headers = {name.strip(): value.strip() for name, value in (each.split(":", 1) for each in header)}
    if path is None or path.is_dir():
        path = _new_file_for(url, path or Path())
    with screen.progress(DownloadColumn(), TransferSpeedColumn()) as bars:
        bar = bars.add_task(printable(path.name), total=None)
        settings["progress"] = lambda done, total: bars.update(bar, completed=done, total=total)
        saved = save(url, path, headers=headers, **settings)
    output.say(str(saved))


def _new_file_for(url: str, folder: Path) -> Path:
    """Choose a file's name from its URL. The user did not choose it, so a hidden or existing name is refused."""
    try:
        name = Path(unquote(urlsplit(url).path)).name
    except ValueError:
        name = ""
    if not name or name.startswith(".") or not name.isprintable():
        raise InvalidOption("The URL ends in no usable file name. Give a path after it.")
    if (file := folder / name).exists():
        raise InvalidOption(f"{file} exists. To replace it, give it as the path.")
    return file
