"""`treadle download`: save a URL as a file, with a progress bar."""

from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

import typer
from rich.progress import DownloadColumn, TransferSpeedColumn

from treadle.cli import output
from treadle.ingest.download import download as save
from treadle.model.errors import InvalidOption
from treadle.model.text import printable


def download(
    url: Annotated[str, typer.Argument(metavar="URL", help="What to fetch.")],
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A file, or a folder to put it in.")
    ] = None,
    parts: Annotated[int, typer.Option(help="The most connections at once.")] = 4,
    checksum: Annotated[str | None, typer.Option(metavar="NAME:HEX", help="Such as sha256:9f86...")] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="Repeatable.")
    ] = None,
    retries: Annotated[int, typer.Option(help="More tries while it gets no further.")] = 5,
    timeout: Annotated[float, typer.Option(help="Seconds of silence before a connection is given up.")] = 30,
) -> None:
    """Save a URL as a file, in parallel parts. Run it again to resume."""
    if any(":" not in each for each in header or ()):
        raise InvalidOption("Write a header as 'Name: value'.")
    headers = {name.strip(): value.strip() for name, value in (each.split(":", 1) for each in header or ())}
    if path is None or path.is_dir():
        path = _new_file_for(url, path or Path())
    with output.progress(DownloadColumn(), TransferSpeedColumn()) as bars:
        bar = bars.add_task(printable(path.name), total=None)
        saved = save(
            url,
            path,
            parts,
            checksum=checksum,
            headers=headers,
            retries=retries,
            timeout=timeout,
            progress=lambda done, total: bars.update(bar, completed=done, total=total),
        )
    output.say(str(saved))


def _new_file_for(url: str, folder: Path) -> Path:
    """A name that the user did not choose never hides a file or replaces one."""
    try:
        name = Path(unquote(urlsplit(url).path)).name
    except ValueError:
        name = ""
    if not name or name.startswith(".") or not name.isprintable():
        raise InvalidOption("The URL ends in no usable file name. Give a path after it.")
    if (file := folder / name).exists():
        raise InvalidOption(f"{file} exists. To replace it, give it as the path.")
    return file
