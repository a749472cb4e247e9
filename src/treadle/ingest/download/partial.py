"""The unfinished file on disk, and the journal of what it still lacks."""

import asyncio
import contextlib
import hashlib
import io
import os
import re
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from treadle.ingest.download.ranges import Span, Version, split
from treadle.ingest.folders import sync_folder
from treadle.ingest.locks import locked
from treadle.model.errors import ChecksumMismatch, DownloadFailed
from treadle.model.limits import one_of, refuse

SAVE_EVERY = 1.0
NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)  # Windows lacks it
ALGORITHMS = sorted(name for name in hashlib.algorithms_guaranteed if not name.startswith("shake"))


class Checksum(NamedTuple):
    algorithm: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not isinstance(text, str) or ":" not in text:
            raise refuse("checksum", "like 'sha256:9f86...'", text)
        algorithm, digest = text.lower().split(":", 1)
        digits = 2 * hashlib.new(one_of("A checksum's algorithm", algorithm, ALGORITHMS)).digest_size
        if not re.fullmatch(f"[0-9a-f]{{{digits}}}", digest):
            raise refuse(f"A {algorithm} checksum", f"{digits} hexadecimal digits", digest)
        return cls(algorithm, digest)


class Journal(msgspec.Struct):
    """The record that lets a download resume: which file it is, and which byte ranges are still missing."""

    url_hash: str  # hashed, since a query may hold a secret
    version: Version
    gaps: list[Span]

    def seal(self) -> str:
        """Return a checksum, which is stored with the journal to detect one that a power cut left half written."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


class PartialFile:
    """The file that a download writes to, which replaces the target only when it is complete.

    All disk work runs in order on one thread, so even a cancelled write finishes before the next step begins.
    """

    def __init__(self, path: str | os.PathLike[str], checksum: Checksum | None) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path) or str(path).endswith((os.sep, "/")):
            raise refuse("path", "the path of a file", path)
        self.target = Path(path).absolute()
        self.done = 0
        self.gaps: list[Span] = []
        self._checksum = checksum
        self._part = Path(f"{self.target}.treadle-part")
        self._journal_path = Path(f"{self.target}.treadle-gaps")
        self._journal: Journal | None = None
        self._saved_at = 0.0
        self._file: io.FileIO
        self._identity: os.stat_result
        self._cleanup = contextlib.ExitStack()
        self._disk = ThreadPoolExecutor(1, "treadle-download")

    async def __aenter__(self) -> Self:
        try:
            await self._on_disk(self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        closing = self._on_disk(self._cleanup.close)
        self._disk.shutdown(wait=False)
        await asyncio.shield(closing)

    async def resume(self, url: str, version: Version, parts: int) -> None:
        """Set `gaps` to what is missing of this version, keeping what an earlier run saved of it."""
        await self._on_disk(self._resume, hashlib.sha256(url.encode()).hexdigest(), version, parts)

    async def restart(self, size: int | None) -> None:
        """Empty the file and drop its journal, for a download that comes in one piece and cannot be resumed."""
        await self._on_disk(self._restart, size)

    async def write(self, gap: Span, chunk: bytes) -> None:
        """Put the chunk at the start of the gap, and narrow the gap."""
        await self._on_disk(self._write, gap, chunk)

    async def finish(self) -> None:
        await self._on_disk(self._verify)
        await self._on_disk(self._publish)

    def _on_disk(self, work: Callable[..., object], *args: object) -> asyncio.Future[None]:
        def attempt() -> None:
            try:
                work(*args)
            except OSError as error:
                raise DownloadFailed(f"Could not write {self.target}: {error.strerror}.") from error

        return asyncio.wrap_future(self._disk.submit(attempt))

    def _open(self) -> None:
        if self.target.exists() and not self.target.is_file():
            raise refuse("path", "a regular file, or not exist yet", str(self.target))
        self.target.parent.mkdir(parents=True, exist_ok=True)
        mode = self.target.stat().st_mode | 0o600 if self.target.exists() else 0o666  # Keep a file private.
        self._file = self._cleanup.enter_context(_open_or_create(self._part, mode & 0o777))
        self._identity = os.fstat(self._file.fileno())
        with contextlib.suppress(BlockingIOError):
            self._cleanup.enter_context(locked(self._file, wait=False))
            if self._is_ours():
                self._cleanup.callback(self._keep_if_resumable)
                return
        raise DownloadFailed(f"Another download is writing {self.target}.")

    def _is_ours(self) -> bool:
        """Return whether the open file still has the partial file's name.

        It does not once it has been published or removed, whether by this download or by the lock's last holder.
        """
        try:
            return os.path.samestat(self._identity, self._part.stat())
        except FileNotFoundError:
            return False

    def _keep_if_resumable(self) -> None:
        if self._journal and self.done:
            self._save(self._journal)
        elif self._is_ours() and not self._journal_path.exists():
            self._file.close()  # Windows can neither remove nor rename an open file
            self._part.unlink()

    def _resume(self, url_hash: str, version: Version, parts: int) -> None:
        gaps = self._saved_gaps(url_hash, version)
        if gaps is None:
            self._restart(version.size)
            self._file.truncate(version.size)
            gaps = [Span(0, version.size)]
        self.gaps = split(gaps, parts)
        self.done = version.size - sum(map(len, self.gaps))
        self._journal = Journal(url_hash, version, self.gaps)
        self._saved_at = time.monotonic()

    def _saved_gaps(self, url_hash: str, version: Version) -> list[Span] | None:
        try:
            saved, seal = msgspec.json.decode(self._journal_path.read_bytes(), type=tuple[Journal, str])
        except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
            return None
        intact = seal == saved.seal() and os.fstat(self._file.fileno()).st_size == version.size
        return saved.gaps if intact and (saved.url_hash, saved.version) == (url_hash, version) else None

    def _restart(self, size: int | None) -> None:
        self._drop_journal()
        self._file.truncate(0)
        self.done = 0
        if size and size > (free := shutil.disk_usage(self.target.parent).free):
            raise DownloadFailed(f"{self.target} needs {size:,} bytes, and its disk has {free:,} free.")

    def _write(self, gap: Span, chunk: bytes) -> None:
        self._file.seek(gap.start)
        while chunk:
            written = self._file.write(chunk)
            gap.start += written
            self.done += written
            chunk = chunk[written:]
        if self._journal and time.monotonic() - self._saved_at > SAVE_EVERY:
            self._save(self._journal)

    def _save(self, journal: Journal) -> None:
        os.fsync(self._file.fileno())  # the journal must never be ahead of the bytes
        # One write over the old entry, padded to cover it, so that a killed process leaves one or the other.
        with _open_or_create(self._journal_path, 0o666) as file:
            file.write(msgspec.json.encode((journal, journal.seal())).ljust(os.fstat(file.fileno()).st_size))
        self._saved_at = time.monotonic()

    def _drop_journal(self) -> None:
        self._journal = None
        with contextlib.suppress(FileNotFoundError):
            self._journal_path.unlink()
            sync_folder(self.target.parent)

    def _verify(self) -> None:
        if self._checksum is None:
            return
        algorithm, expected = self._checksum
        with self._part.open("rb") as file:
            actual = hashlib.file_digest(file, algorithm).hexdigest()
        if actual != expected:
            self._drop_journal()
            raise ChecksumMismatch(
                f"{self.target} was not saved: its {algorithm} is {actual}, not {expected}."
            )

    def _publish(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(self.target, self._part)
        os.fsync(self._file.fileno())
        self._drop_journal()
        self._file.close()
        self._part.replace(self.target)
        sync_folder(self.target.parent)


def _open_or_create(path: Path, mode: int) -> io.FileIO:
    return io.FileIO(
        path, "r+", opener=lambda name, flags: os.open(name, flags | os.O_CREAT | NO_FOLLOW, mode)
    )
