"""Export, import and migrate, with the checks before and after each."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import json

from treadle.app import App
from treadle.client.moves import UNFINISHED_MOVE, refuse_unfinished_move
from treadle.engines.freight import Freight
from treadle.engines.ops import run
from treadle.engines.records import Query
from treadle.model.errors import MoveFailed
from treadle.moving import file
from treadle.moving.crates import EXPIRING, Counts, Crate
from treadle.moving.packing import Packer
from treadle.moving.unpacking import unpack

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
    return dict(file.write(path, source.namespace, _telling(progress, _crates_of(source))))


def import_from(
    target: App, path: str | os.PathLike[str], *, progress: Progress | None = None
) -> dict[str, int]:
    """Check a whole export file, then store it in an empty namespace. Repeat it if it is interrupted."""
    with file.checked(Path(path)) as export:
        return _fill(target, export.end.sha256, _telling(progress, export.crates()))


def migrate(source: App, target: App, *, progress: Progress | None = None) -> dict[str, int]:
    """Copy all that one namespace holds to an empty one. Repeat it if it is interrupted."""
    _check_source(source)
    return _fill(target, _fingerprint(source), _telling(progress, _crates_of(source)))


def _crates_of(source: App) -> Iterator[Crate]:
    packer, read = _packer(source), Counter[str]()
    before = _fingerprint(source)
    for crate in packer.crates():
        read += crate.counts()
        yield crate
    _check_idle(source)
    differences = _differences(read, packer.census())
    if differences or _fingerprint(source) != before:
        raise MoveFailed(
            f"{_named(source)} changed while it was being read ({differences or 'its jobs are not the same'}). "
            "Stop everything that writes to it, and start again with an empty target."
        )


def _fill(target: App, origin: str, crates: Iterable[Crate]) -> dict[str, int]:
    _check_target(target, origin)
    target.private_store.set(UNFINISHED_MOVE, origin)
    freight, sent = _freight(target), Counter[str]()
    for crate in crates:
        unpack(crate, target.client.engine, freight)
        sent += crate.counts()
    if differences := _differences(sent, _packer(target).census()):
        raise MoveFailed(
            f"{_named(target)} does not hold what was sent ({differences}). "
            "Stop everything that uses it, and start again with an empty target."
        )
    target.private_store.delete(UNFINISHED_MOVE)
    return dict(sent)


def _check_source(source: App) -> None:
    if _freight(source).is_absent():
        raise MoveFailed(f"{_named(source)} does not exist. Check the URL and --namespace.")
    _check_idle(source)
    run(refuse_unfinished_move(source.client.engine))


def _check_target(target: App, origin: str) -> None:
    _check_idle(target)
    unfinished = target.private_store.get(UNFINISHED_MOVE)
    if unfinished != origin and (held := _packer(target).census()):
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


def _telling(progress: Progress | None, crates: Iterable[Crate]) -> Iterator[Crate]:
    for crate in crates:
        yield crate
        if progress:
            progress(crate.counts().total())


def _is_part_of(app: App, path: Path) -> bool:
    database = Path(app.address.removeprefix("sqlite:///")).resolve()
    return str(path.resolve()) in (f"{database}{suffix}" for suffix in ("", "-wal", "-shm"))


def _named(app: App) -> str:
    return f"The namespace {app.namespace} on {app.address}"


def _packer(app: App) -> Packer:
    return Packer(app.client.engine, _freight(app))


def _freight(app: App) -> Freight:
    return app.client.engine.admin().freight
