"""Export, import and migrate, with the checks before and after each."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import json

from treadle.app import App
from treadle.client.failures import file_failed_jobs
from treadle.client.imports import UNFINISHED_IMPORT, refuse_unfinished_import
from treadle.engines import admin_of
from treadle.engines.ops import run
from treadle.engines.records import Query
from treadle.model.errors import MoveFailed
from treadle.moving import file
from treadle.moving.chunks import EXPIRING, Chunk, Counts
from treadle.moving.exporter import Exporter
from treadle.moving.importer import Importer

Progress = Callable[[int], object]


def export_to(
    source: App, path: str | os.PathLike[str], *, replace: bool = False, progress: Progress | None = None
) -> dict[str, int]:
    """Write all that the app's namespace holds to a file. Returns how many there were of each thing.

    `progress` is called with the number of things in each chunk.
    """
    path = Path(path)
    if path.exists():
        if not path.is_file() or _is_store_file(source, path):
            raise MoveFailed(f"{path} is not a file that an export can replace. Choose another name.")
        if not replace:
            raise MoveFailed(f"{path} exists. Choose another name, or replace it with --force.")
    _check_source(source)
    return dict(file.write(path, source.namespace, _with_progress(progress, _export(source))))


def import_from(
    target: App, path: str | os.PathLike[str], *, progress: Progress | None = None
) -> dict[str, int]:
    """Check a whole export file, then store it in an empty namespace. Repeat it if it is interrupted."""
    with file.checked(Path(path)) as export:
        return _import(target, export.end.sha256, _with_progress(progress, export.chunks()))


def migrate(source: App, target: App, *, progress: Progress | None = None) -> dict[str, int]:
    """Copy all that one namespace holds to an empty one. Repeat it if it is interrupted."""
    _check_source(source)
    return _import(target, _fingerprint(source), _with_progress(progress, _export(source)))


def _export(source: App) -> Iterator[Chunk]:
    """The source's chunks. After the last one, it raises MoveFailed if the source has changed meanwhile."""
    exporter, read = Exporter(source.client.engine), Counter[str]()
    before = _fingerprint(source)
    for chunk in exporter.chunks():
        read += chunk.counts()
        yield chunk
    _check_idle(source)
    differences = _differences(read, exporter.counts())
    if differences or _fingerprint(source) != before:
        raise MoveFailed(
            f"{_describe(source)} changed while it was being read ({differences or 'its jobs are not the same'}). "
            "Stop everything that writes to it, and start again with an empty target."
        )


def _import(target: App, origin: str, chunks: Iterable[Chunk]) -> dict[str, int]:
    """Write the chunks and check the result. `origin` identifies the data, so only the same import can resume."""
    _check_target(target, origin)
    target.private_store.set(UNFINISHED_IMPORT, origin)
    importer, sent = Importer(target.client.engine), Counter[str]()
    for chunk in chunks:
        importer.write(chunk)
        sent += chunk.counts()
    if differences := _differences(sent, Exporter(target.client.engine).counts()):
        raise MoveFailed(
            f"{_describe(target)} does not hold what was sent ({differences}). "
            "Stop everything that uses it, and start again with an empty target."
        )
    run(file_failed_jobs(target.client))  # Otherwise the first operator to ask would have to wait for this.
    target.private_store.delete(UNFINISHED_IMPORT)
    return dict(sent)


def _check_source(source: App) -> None:
    if not admin_of(source.client.engine).exists():
        raise MoveFailed(f"{_describe(source)} does not exist. Check the URL and --namespace.")
    _check_idle(source)
    if source.client.relay:
        run(source.client.relay.flush())
    run(refuse_unfinished_import(source.client.engine))


def _check_target(target: App, origin: str) -> None:
    _check_idle(target)
    unfinished = target.private_store.get(UNFINISHED_IMPORT)
    if unfinished != origin and (held := Exporter(target.client.engine).counts()):
        what = ", ".join(f"{name}: {number:,}" for name, number in held.items())
        whose = (
            " It holds part of a move from other data, or from a source that has changed."
            if unfinished
            else ""
        )
        raise MoveFailed(
            f"{_describe(target)} is not empty ({what}).{whose} Choose another store or namespace."
        )


def _check_idle(app: App) -> None:
    if live := [each.name for each in run(app.client.engine.sessions()) if each.live]:
        raise MoveFailed(
            f"{_describe(app)} has live workers, such as {live[0]}. Stop them first. "
            "One that was killed counts until its lease ends."
        )


def _fingerprint(source: App) -> str:
    """A digest of the store's address, its numbers of jobs in each line and state, and its first key in a listing."""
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


def _with_progress(progress: Progress | None, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk
        if progress:
            progress(chunk.counts().total())


def _is_store_file(app: App, path: Path) -> bool:
    file = app.client.engine.file
    return file is not None and str(path.resolve()) in (
        f"{file.resolve()}{end}" for end in ("", "-wal", "-shm")
    )


def _describe(app: App) -> str:
    return f"The namespace {app.namespace} on {app.address}"
