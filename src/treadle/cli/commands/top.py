"""`treadle top`: a live view of throughput, queues, workers and running jobs."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import click
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from treadle.app import App
from treadle.cli.commands import queues, workers
from treadle.cli.framework import options, output, screen
from treadle.cli.framework.command import AppCommand
from treadle.cli.framework.tables import Cell, Table, cell
from treadle.model import limits
from treadle.model.errors import StoreError
from treadle.model.jobs import State

_BARS = "▁▂▃▄▅▆▇█"
_JOB_COLUMNS = ["job", "task", "worker", "running", "progress"]
_STATES = (State.SCHEDULED, State.PENDING, State.PROCESSING, State.FAILED)


@click.command(cls=AppCommand)
@options.seconds("--interval", "The pause between refreshes.", 1)
@click.option(
    "--once",
    is_flag=True,
    help="Print one view and exit. This is the default when the output is not a terminal.",
)
def top(app: App, interval: float, once: bool) -> None:
    """Watch throughput, queues, workers and running jobs. Ctrl-C ends it."""
    limits.seconds("--interval", interval, positive=True)
    view, console = _View(app), screen.console()
    if once or not sys.stdout.isatty() or console.is_dumb_terminal:
        for line in view.summary:
            output.say(line)
        for table in view.tables:
            print(f"\n{table}")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is put back
    with suppress(KeyboardInterrupt), Live(view, console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(view, refresh=True)
            time.sleep(interval)
            try:
                view = _View(app)
            except StoreError as error:
                view.summary[1] = cell(error, "red")


class _View:
    """One refresh of the screen: two lines of summary, and the tables of queues, workers and running jobs."""

    def __init__(self, app: App) -> None:
        fleet = sorted(app.workers(), key=lambda worker: not worker.status.live)
        self.summary = [cell(f"{app.namespace} on {app.address}", "bold"), _throughput(app)]
        running = [(job, worker) for worker in fleet for job in worker.jobs]
        jobs = [
            [job.id, job.task, worker.id, output.duration(job.seconds), job.progress]
            for job, worker in sorted(running, key=lambda each: -each[0].seconds)
        ]
        self.tables = [
            _queues(app),
            _table(workers.COLUMNS, list(map(workers.row_of, fleet)), workers.SPARE, "No worker reports."),
            _table(_JOB_COLUMNS, jobs, ["worker", "job"], "No job is running."),
        ]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Draw the view. The tables share the screen's height, and a short table leaves its room to the others."""
        yield from (Text(*line, no_wrap=True, overflow="ellipsis") for line in self.summary)
        room, heights = console.height - len(self.summary) - len(self.tables), {}
        for served, table in enumerate(sorted(self.tables, key=lambda table: len(table.lines))):
            heights[table] = min(len(table.lines), max(2, room // (len(self.tables) - served)))
            room -= heights[table]
        for table, height in ((table, heights[table]) for table in self.tables):
            shown = height if height == len(table.lines) else height - 1
            yield Text()
            yield screen.fitted(table, options.max_width, lines=shown)
            if shown < height:
                yield Text(f"and {len(table.lines) - shown:,} more", "dim")


def _table(headings: list[str], rows: Sequence[Sequence[object]], spare: list[str], if_empty: str) -> Table:
    return Table(headings, rows, spare) if rows else Table([""], [[if_empty]])


def _queues(app: App) -> Table:
    waits = app.stats.oldest_waits()
    busiest = sorted(
        app.queues(), key=lambda each: -each.counts[State.PENDING] - each.counts[State.PROCESSING]
    )
    rows = [
        [
            queues.label(each),
            *(each.counts[state] for state in _STATES),
            output.duration(waits[each.name]) if each.name in waits else None,
        ]
        for each in busiest
    ]
    headings = ["queue", *(state.value for state in _STATES), "oldest wait"]
    return _table(headings, rows, ["scheduled"], "There are no jobs.")


def _throughput(app: App) -> Cell:
    *periods, _ = app.stats.history(185)
    highest, failed = max(each.throughput for each in periods), sum(each.outcomes.failed for each in periods)
    bars = "".join(_BARS[round((len(_BARS) - 1) * each.throughput / (highest or 1))] for each in periods)
    return Cell(f"{bars}  3 min: {periods[-1].throughput:,.1f} jobs/s now, {failed:,} failed", "green")
