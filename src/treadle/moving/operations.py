"""Export, import and migrate, with the checks before and after each."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import json

from treadle.app import App
from treadle.client.imports import UNFINISHED_IMPORT, refuse_unfinished_import
from treadle.engines.ops import run
from treadle.engines.records import Query
from treadle.engines.transfer import Transfer
from treadle.model.errors import MoveFailed
from treadle.moving import file
from treadle.moving.chunks import EXPIRING, Chunk, Counts
from treadle.moving.exporter import Exporter
from treadle.moving.importer import unpack

Progress = Callable[[int], object]


def export_to(
    source: App, path: str | os.PathLike[str], *, replace: bool = False, progress: Progress | None = None
) -> dict[str, int]:
    """Write all that the app's namespace holds to a file. Returns how many there were of each thing.

    `progress` is called with the number of things in each piece.
    """
    path = Path(path)
    if path.exists():
        if not path.is_file() or _is_part_of(source, path):
            raise MoveFailed(f"{path} is not a file that an export can replace. Choose another name.")
        if not replace:
            raise MoveFailed(f"{path} exists. Choose another name, or replace it with --force.")
    _check_source(source)
    return dict(file.write(path, source.namespace, _telling(progress, _chunks_of(source))))


def import_from(
    target: App, path: str | os.PathLike[str], *, progress: Progress | None = None
) -> dict[str, int]:
    """Check a whole export file, then store it in an empty namespace. Repeat it if it is interrupted."""
    with file.checked(Path(path)) as export:
        return _fill(target, export.end.sha256, _telling(progress, export.chunks()))


def migrate(source: App, target: App, *, progress: Progress | None = None) -> dict[str, int]:
    """Copy all that one namespace holds to an empty one. Repeat it if it is interrupted."""
    _check_source(source)
    return _fill(target, _fingerprint(source), _telling(progress, _chunks_of(source)))


def _chunks_of(source: App) -> Iterator[Chunk]:
    exporter, read = _exporter(source), Counter[str]()
    before = _fingerprint(source)
    for chunk in exporter.chunks():
        read += chunk.counts()
        yield chunk
    _check_idle(source)
    differences = _differences(read, exporter.census())
    if differences or _fingerprint(source) != before:
        raise MoveFailed(
            f"{_named(source)} changed while it was being read ({differences or 'its jobs are not the same'}). "
            "Stop everything that writes to it, and start again with an empty target."
        )


def _fill(target: App, origin: str, chunks: Iterable[Chunk]) -> dict[str, int]:
    _check_target(target, origin)
    target.private_store.set(UNFINISHED_IMPORT, origin)
    transfer, sent = _transfer(target), Counter[str]()
    for chunk in chunks:
        unpack(chunk, target.client.engine, transfer)
        sent += chunk.counts()
    if differences := _differences(sent, _exporter(target).census()):
        raise MoveFailed(
            f"{_named(target)} does not hold what was sent ({differences}). "
            "Stop everything that uses it, and start again with an empty target."
        )
    target.private_store.delete(UNFINISHED_IMPORT)
    return dict(sent)


def _check_source(source: App) -> None:
    if _transfer(source).is_absent():
        raise MoveFailed(f"{_named(source)} does not exist. Check the URL and --namespace.")
    _check_idle(source)
    run(refuse_unfinished_import(source.client.engine))


def _check_target(target: App, origin: str) -> None:
    _check_idle(target)
    unfinished = target.private_store.get(UNFINISHED_IMPORT)
    if unfinished != origin and (held := _exporter(target).census()):
        what = ", ".join(f"{name}: {number:,}" for name, number in held.items())
        whose = (
            " It holds part of a move from other data, or from a source that has changed."
            if unfinished
            else ""
        )
        raise MoveFailed(f"{_named(target)} is not empty ({what}).{whose} Choose another store or namespace.")


def _check_idle(app: App) -> None:
    if live := [each.name for each in run(app.client.engine.sessions()) if each.live]:
        raise MoveFailed(
            f"{_named(app)} has live workers, such as {live[0]}. Stop them first. "
            "One that was killed counts until its lease ends."
        )


def _fingerprint(source: App) -> str:
    """It changes when a job is added or deleted, or ends up in another state."""
    engine = source.client.engine
    tallies = sorted(map(json.encode, run(engine.tallies())[0]))
    newest = run(engine.select(Query(), 0, 1))
    return hashlib.sha256(json.encode((source.address, source.namespace, tallies, newest))).hexdigest()


def _differences(expected: Counts, found: Counts) -> str:
    return "; ".join(
        f"{name}: {found[name]:,}, not {expected[name]:,}"
        for name in expected | found
        if name != EXPIRING and found[name] != expected[name]
    )


def _telling(progress: Progress | None, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk
        if progress:
            progress(chunk.counts().total())


def _is_part_of(app: App, path: Path) -> bool:
    database = Path(app.address.removeprefix("sqlite:///")).resolve()
    return str(path.resolve()) in (f"{database}{suffix}" for suffix in ("", "-wal", "-shm"))


def _named(app: App) -> str:
    return f"The namespace {app.namespace} on {app.address}"


def _exporter(app: App) -> Exporter:
    return Exporter(app.client.engine, _transfer(app))


def _transfer(app: App) -> Transfer:
    return app.client.engine.admin().transfer
