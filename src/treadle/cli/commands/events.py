"""`treadle events`: what happens to jobs and workers, a line at a time."""

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import AppCommand
from treadle.cli.framework.tables import cell
from treadle.model.fleet import EventKind


@click.command(cls=AppCommand)
@options.some_of(EventKind, "--kind", "-k", "kinds", about="Only events of this kind.")
@options.only_task
@options.only_queue
@options.seconds("--timeout", "End after this long without an event.")
@options.as_json
def events(
    app: App,
    kinds: tuple[str, ...],
    task: str | None,
    queue: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Print what happens to jobs and workers from now on, a line for each event."""
    task = calls.full_name(app, task)
    with app.events(kinds or None, task=task, queue=queue, timeout=timeout) as listener:
        output.note(f"Listening to the namespace {app.namespace} of {app.address}.")
        for event in listener:
            if as_json:
                output.show_json_line(event)
                continue
            subject = event.job_id or event.worker
            parts = event.time, event.kind, subject, event.task, event.error, event.progress
            output.say(" ".join(cell(part).text for part in parts if part))
