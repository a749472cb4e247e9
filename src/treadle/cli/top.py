"""`treadle top`: a live view of throughput, queues, workers and running jobs."""

import sys
import time
from contextlib import suppress
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from treadle.app import App
from treadle.cli import output
from treadle.cli.fleet import duration, workers_table
from treadle.cli.options import Namespace, Target, Url
from treadle.cli.target import open_store
from treadle.model import limits
from treadle.model.errors import StoreUnavailable
from treadle.model.jobs import Progress, State

_BARS = "▁▂▃▄▅▆▇█"
_STATES = (State.PENDING, State.PROCESSING, State.SCHEDULED, State.FAILED)
_JOBS_SHOWN = 20


def top(
    target: Target = None,
    interval: Annotated[float, typer.Option(help="Seconds between refreshes.")] = 1,
    once: Annotated[
        bool, typer.Option("--once", help="Print one view and exit, as it does into a pipe.")
    ] = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Watch throughput, queues, workers and running jobs. Ctrl-C ends it."""
    limits.seconds("--interval", interval, positive=True)
    app = open_store(target, url, namespace)
    view = _view(app)
    if once or not sys.stdout.isatty():
        output.console().print(view)
        return
    with (
        suppress(KeyboardInterrupt),
        Live(view, console=output.console(), screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.refresh()
            time.sleep(interval)
            try:
                live.update(view := _view(app))
            except StoreUnavailable as error:
                live.update(Group(output.cell(error, "red"), view))


def _view(app: App) -> RenderableType:
    workers, waits = app.workers(), app.stats.oldest_waits()
    queues = [
        [
            f"{each.name} (paused)" if each.paused else each.name,
            *(each.counts[state] for state in _STATES),
            duration(waits[each.name]) if each.name in waits else None,
        ]
        for each in app.queues()
    ]
    running = sorted(
        ((job, worker) for worker in workers for job in worker.jobs), key=lambda each: -each[0].seconds
    )
    jobs = [
        [job.id, job.task, worker.id, duration(job.seconds), _progress(job.progress)]
        for job, worker in running[:_JOBS_SHOWN]
    ]
    return Group(
        output.cell(f"{app.namespace} on {app.address}", "bold"),
        _throughput(app),
        "",
        output.table(["queue", *_STATES, "oldest wait"], queues) if queues else "There are no jobs.",
        "",
        workers_table(workers) if workers else "No worker reports.",
        "",
        output.table(["job", "task", "worker", "running", "progress"], jobs)
        if jobs
        else "No job is running.",
    )


def _throughput(app: App) -> Text:
    *periods, _ = app.stats.history(185)
    highest, failed = max(each.throughput for each in periods), sum(each.outcomes.failed for each in periods)
    bars = "".join(_BARS[round((len(_BARS) - 1) * each.throughput / (highest or 1))] for each in periods)
    return Text.assemble(
        (bars, "green"), f"  3 min: {periods[-1].throughput:,.1f} jobs/s now, {failed:,} failed"
    )


def _progress(progress: Progress | None) -> str | None:
    if progress is None:
        return None
    amount = f"{progress.done / progress.total:.0%}" if progress.total else f"{progress.done:,}"
    return f"{amount} {progress.message or ''}"[:40]
