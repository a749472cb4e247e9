"""`treadle enqueue --from`: a job for each row of a file, with a progress bar."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from treadle.app import App
from treadle.cli.framework import output, screen
from treadle.ingest.files import Layout, Spool, read_calls
from treadle.model import limits
from treadle.model.errors import OutcomeUnknown, UnreadableFile
from treadle.model.text import counted
from treadle.tasks.task import Enqueuer


def enqueue_file(
    app: App,
    task: Enqueuer[..., Any],
    file: Path,
    layout: dict[str, Any],
    constants: dict[str, str],
    skip: int,
) -> int:
    """Check a whole file, then enqueue a job for each row. Returns how many jobs were stored.

    `layout` has the fields of a `Layout`, and `constants` are arguments that every job gets.
    """
    limits.whole("--skip", skip, 0)
    with ExitStack() as stack:
        spool, bars = stack.enter_context(Spool(app.client)), stack.enter_context(screen.progress())
        try:
            if str(file) == "-":
                source, name = sys.stdin.buffer, "standard input"
            else:
                source, name = stack.enter_context(file.open("rb")), str(file)
            size = file.stat().st_size if source.seekable() and source is not sys.stdin.buffer else None
            checking = bars.add_task("Checking", total=size, detail="")
            for jobs in spool.fill(read_calls(source, name, task, Layout(**layout), constants), skip):
                bars.update(checking, completed=source.tell() if size else 0, detail=f"{jobs:,} rows")
        except OSError as error:
            raise UnreadableFile(f"Cannot read {file}, or spool its jobs: {error.strerror}.") from None
        bars.remove_task(checking)
        storing = bars.add_task("Enqueueing", total=spool.jobs, detail="")
        try:
            for jobs in spool.store():
                bars.update(storing, completed=jobs, detail=f"{jobs:,} jobs")
        except BaseException as error:
            output.note(
                f"Stopped after {counted(spool.stored, 'job')}. To go on, add --skip {skip + spool.stored}."
            )
            if isinstance(error, OutcomeUnknown):
                output.note("The chunk of up to 1,000 that was on its way may then be enqueued twice.")
            raise
    return spool.stored
