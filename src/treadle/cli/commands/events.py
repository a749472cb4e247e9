"""`treadle events`: what happens to jobs and workers, a line at a time."""

import json

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import AppCommand
from treadle.cli.framework.tables import cell
from treadle.codec.jsonable import jsonable
from treadle.model.fleet import EventKind


@click.command(cls=AppCommand)
@click.option(
    "--kind",
    "-k",
    "kinds",
    type=click.Choice([kind.value for kind in EventKind]),
    metavar="KIND",
    multiple=True,
    help=f"Only these: {', '.join(EventKind)}. Repeatable.",
)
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
    with app.events(
        kinds or None, task=calls.full_name(app, task), queue=queue, timeout=timeout
    ) as happening:
        output.note(f"Listening to the namespace {app.namespace} of {app.address}.")
        for event in happening:
            if as_json:
                print(json.dumps(jsonable(event)), flush=True)
                continue
            parts = (
                event.time,
                event.kind,
                event.job_id or event.worker,
                event.task,
                event.error,
                event.progress,
            )
            output.say(" ".join(cell(part).text for part in parts if part))
