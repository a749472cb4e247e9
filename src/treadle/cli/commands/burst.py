"""What `treadle worker --burst` shows: its progress, and the jobs that it left."""

import threading
from contextlib import suppress

from treadle.app import App
from treadle.cli.framework import output
from treadle.engines.records import BUILT_IN_TASKS
from treadle.model.errors import StoreError
from treadle.model.jobs import FINISHED, State
from treadle.model.text import counted
from treadle.worker.settings import Settings


def show_progress(app: App, tasks: list[str], settings: Settings, over: threading.Event) -> None:
    """Draw a bar of the jobs that this worker serves, until `over` is set."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from treadle.cli.framework import screen

    def count(*states: State) -> int:
        served = [queue for queue in queues if settings.queues is None or queue.name in settings.queues]
        known = [counts for each in served for task, counts in each.tasks.items() if task in tasks]
        return sum(counts[state] for counts in known for state in states)

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=screen.console(stderr=True)) as display, suppress(StoreError):
        bar, queues = display.add_task(""), app.queues()
        finished_before, failed_before, last_round = count(*FINISHED), count(State.FAILED), False
        while not last_round:
            last_round = over.wait(0.1)
            queues = app.queues()
            done, failed = max(0, count(*FINISHED) - finished_before), count(State.FAILED) - failed_before
            total = done + count(State.PENDING, State.PROCESSING, State.WAITING)
            failures = f"{failed:,} failed" if failed > 0 else ""
            display.update(bar, completed=done, total=total, description=failures)


def note_leftovers(app: App, tasks: list[str], settings: Settings) -> None:
    """Tell the user about pending jobs that this worker could not take.

    A burst that ends at once because of a misspelt task or queue would otherwise look like a success.
    """
    for queue in app.queues():
        for task, jobs in queue.unserved.items():
            left = f"Left {counted(jobs, 'job')} of {task} on {queue.name}"
            if settings.queues and queue.name not in settings.queues:
                output.note(f"{left}: this worker serves only {', '.join(settings.queues)}.")
            elif task not in tasks and task not in BUILT_IN_TASKS:
                output.note(f"{left}: this app has no task of that name.")
