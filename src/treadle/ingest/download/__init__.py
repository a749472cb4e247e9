"""Save a URL as a file: in parallel parts, resumably, and whole or not at all."""

import contextvars
import inspect
import os
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

from treadle.engines.ops import Op, twins
from treadle.model.limits import Duration, refuse, seconds, whole
from treadle.tasks.context import current

MAX_PARTS = 64


def _report_to_job(done: int, total: int | None) -> None:
    if job := current.get(None):
        job.progress(done, total)


class _OnALoop:
    """A step that awaits a coroutine function. A blocking caller gets an event loop of its own for that."""

    def __init__(self, arun: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.arun = arun

    def run(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        def on_a_new_loop() -> None:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(self.arun())

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        if loop is None:
            return on_a_new_loop()
        with ThreadPoolExecutor(
            1
        ) as thread:  # A loop is running here, as in a notebook, and loops cannot nest.
            return thread.submit(contextvars.copy_context().run, on_a_new_loop).result()


def _download(
    url: str,
    path: str | os.PathLike[str],
    parts: int = 4,
    *,
    checksum: str | None = None,
    headers: Mapping[str, str] | None = None,
    retries: int = 5,
    timeout: Duration = 30,
    progress: Callable[[int, int | None], object] | None = None,
) -> Op[Path]:
    """Save `url` as `path`, over up to `parts` connections, or raise `DownloadFailed`.

    Calling it again resumes, also after a cancel. `checksum` is like "sha256:9f86...".
    `timeout` is the longest silence allowed.
    `progress(done, total)` gets bytes, with None for an unknown total; its exception stops the download.
    With no `progress`, a job that calls it reports the bytes as its own, and stops when it is cancelled.
    """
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

    async def transfer() -> None:
        async with file, source:
            await Transfer(source, file, parts, retries, progress or _report_to_job).run()

    yield _OnALoop(transfer)
    return file.target


download, adownload = twins(_download)
