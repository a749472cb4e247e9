"""The export file. It has one line of JSON for its start, for each chunk and for its end. A .gz file is compressed."""

import gzip
import hashlib
import os
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

from msgspec import DecodeError, Struct, json

from treadle.ingest.folders import sync_folder
from treadle.model.errors import MoveFailed, TreadleError
from treadle.moving.chunks import Chunk, Counts

VERSION = 2  # Each version only adds to the one before, so older files are read as they are.
_MAX_START = 2048
_MAX_LINE = 2**29


class Start(Struct, tag="treadle export"):
    version: int
    namespace: str


class End(Struct, tag="end"):
    """The last line of a file. `sha256` is the digest of all the lines before it."""

    counts: dict[str, int]
    sha256: str


_decode_line = json.Decoder(Chunk | End).decode


def write(path: Path, namespace: str, chunks: Iterable[Chunk]) -> Counts:
    """Write an export file, and return its counts. It appears whole or not at all, and only its owner can read it."""
    counts: Counts = Counter()
    digest = hashlib.sha256()
    with _explained(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".treadle-export-") as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        with draft.open("wb") as raw:
            with gzip.GzipFile(None, "wb", 1, raw) if path.suffix == ".gz" else nullcontext(raw) as file:
                for each in chain([Start(VERSION, namespace)], chunks):
                    line = json.encode(each) + b"\n"
                    if len(line) > _MAX_LINE:
                        raise MoveFailed(
                            f"One piece of the data takes over {_MAX_LINE >> 20} MiB, which a line of the file "
                            "cannot hold. Use `treadle migrate`, which needs no file."
                        )
                    file.write(line)
                    digest.update(line)
                    if not isinstance(each, Start):
                        counts += each.counts()
                file.write(json.encode(End(counts, digest.hexdigest())) + b"\n")
            raw.flush()
            os.fsync(raw.fileno())
        draft.replace(path)
        sync_folder(path.parent)
    return counts


class ExportFile:
    """An export file that has been read once and found sound.

    It stays open, so the import reads what was checked even if another file takes its name.
    """

    def __init__(self, path: Path, file: BufferedIOBase) -> None:
        self._path = path
        self._file = file
        self.end = End({}, "")
        for _ in self.chunks():
            pass

    def chunks(self) -> Iterator[Chunk]:
        counts: Counts = Counter()
        with _explained(self._path):
            self._file.seek(0)
            digest, number = hashlib.sha256(self._start()), 1
            while line := self._file.readline(_MAX_LINE):
                number += 1
                try:
                    chunk: Chunk | End = _decode_line(line)
                except (DecodeError, UnicodeDecodeError) as error:
                    raise self._refusal(f"is damaged or cut short at line {number} ({error})") from None
                if isinstance(chunk, End):
                    if chunk != End(counts, digest.hexdigest()) or self._file.read(1):
                        raise self._refusal("has been changed since it was written")
                    self.end = chunk
                    return
                digest.update(line)
                counts += chunk.counts()
                yield chunk
        raise self._refusal("is cut short: it has no end record")

    def _start(self) -> bytes:
        line = self._file.readline(_MAX_START)
        try:
            start = json.decode(line, type=Start)
        except (DecodeError, UnicodeDecodeError):
            raise MoveFailed(
                f"{self._path} is not a Treadle export. If it is compressed, its name must end in .gz."
            ) from None
        if not 1 <= start.version <= VERSION:
            raise MoveFailed(
                f"{self._path} is in format {start.version}, and this Treadle reads {VERSION}. Upgrade it."
            )
        return line

    def _refusal(self, problem: str) -> MoveFailed:
        return MoveFailed(f"{self._path} {problem}. Export it again.")


@contextmanager
def checked(path: Path) -> Iterator[ExportFile]:
    """Open an export file and check all of it."""
    with _explained(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        yield ExportFile(path, file)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except TreadleError:  # StoreUnavailable is an OSError too, but is no fault of the file.
        raise
    except (OSError, EOFError, zlib.error) as error:
        raise MoveFailed(f"{path} cannot be used: {getattr(error, 'strerror', None) or error}.") from None
