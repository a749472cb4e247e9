"""Save a URL as a file: in parallel parts, resumably, and whole or not at all."""

import contextvars
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from treadle.model.limits import Duration, refuse, seconds, whole
from treadle.tasks.context import current

MAX_PARTS = 64


def _report_to_job(done: int, total: int | None) -> None:
    if job := current.get(None):
        job.progress(done, total)


async def adownload(
    url: str,
    path: str | os.PathLike[str],
    parts: int = 4,
    *,
    checksum: str | None = None,
    headers: Mapping[str, str] | None = None,
    retries: int = 5,
    timeout: Duration = 30,
    progress: Callable[[int, int | None], object] | None = None,
) -> Path:
    """Do what `download` does, without blocking the event loop. If it is cancelled, a later call resumes."""
    # Imported here so that `import treadle` loads no HTTP client.
    from treadle.ingest.download.partial import Checksum, PartialFile
    from treadle.ingest.download.source import HttpResource
    from treadle.ingest.download.transfer import Transfer

    whole("parts", parts, 1, MAX_PARTS)
    whole("retries", retries, 0)
    if progress is not None and (not callable(progress) or inspect.iscoroutinefunction(progress)):
        raise refuse("progress", "a function (done, total) that is not async", progress)
    file = PartialFile(path, None if checksum is None else Checksum.parse(checksum))
    source = HttpResource(url, headers or {}, seconds("timeout", timeout, positive=True))
    async with file, source:
        await Transfer(source, file, parts, retries, progress or _report_to_job).run()
    return file.target


def download(
    url: str,
    path: str | os.PathLike[str],
    parts: int = 4,
    *,
    checksum: str | None = None,
    headers: Mapping[str, str] | None = None,
    retries: int = 5,
    timeout: Duration = 30,
    progress: Callable[[int, int | None], object] | None = None,
) -> Path:
    """Save `url` as `path`, over up to `parts` connections, or raise `DownloadFailed`.

    Calling it again resumes. `checksum` is like "sha256:9f86...". `timeout` is the longest silence allowed.
    `progress(done, total)` gets bytes, with None for an unknown total; its exception stops the download.
    With no `progress`, a job that calls it reports the bytes as its own, and stops when it is cancelled.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    def run() -> Path:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(transfer)

    transfer = adownload(
        url,
        path,
        parts,
        checksum=checksum,
        headers=headers,
        retries=retries,
        timeout=timeout,
        progress=progress,
    )
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        loop = None
    if loop is None:
        return run()
    with ThreadPoolExecutor(1) as thread:  # A loop is running here, as in a notebook, and loops cannot nest.
        return thread.submit(contextvars.copy_context().run, run).result()
