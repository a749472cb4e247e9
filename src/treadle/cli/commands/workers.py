"""`treadle workers`: list the workers, read their logs, and stop, restart or scale them."""

from collections.abc import Callable, Sequence

import click

from treadle.app import App
from treadle.cli.framework import options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.cli.framework.tables import cell
from treadle.model.fleet import WorkerInfo
from treadle.model.text import memory

COLUMNS = ["worker", "status", "group", "queues", "busy", "jobs/s", "completed", "failed", "memory", "uptime"]
SPARE = ["uptime", "group", "memory", "queues", "completed"]
_STYLES = {
    "starting": "yellow",
    "running": "green",
    "standby": "cyan",
    "unhealthy": "red",
    "stopping": "yellow",
    "stopped": "dim",
    "dead": "red",
}

_id_unless_group = click.argument("id", required=False)
_group = click.option(
    "--group", "-g", metavar="NAME", help="Every live worker of this group, in place of ID."
)

commands = FirstByDefault(help="List the workers; read a log; stop, restart or scale them.")


def row_of(worker: WorkerInfo) -> Sequence[object]:
    return [
        worker.id,
        cell(worker.status, _STYLES[worker.status]),
        worker.group,
        ",".join(worker.queues or ["all"]),
        f"{worker.busy}/{sum(process.concurrency for process in worker.processes)}",
        round(worker.rate, 1) if worker.rate < 100 else round(worker.rate),
        worker.completed,
        worker.failed,
        memory(worker.memory) if worker.status.live else None,
        output.duration(worker.uptime),
    ]


def _show_problems(worker: WorkerInfo) -> None:
    if worker.restarting:
        output.say(f"{worker.id} is restarting.", "yellow")
    if worker.error:
        output.say(f"Error in {worker.id}: {worker.error}", "red")
    for process in worker.processes:
        for problem in process.problems:
            output.say(f"Problem in {process.id}: {problem}", "yellow")


@commands.command("list")
@options.as_json
def list_workers(app: App, as_json: bool) -> None:
    """List the workers as they last reported. This is also what plain `treadle workers` does."""
    workers = app.workers()
    if as_json:
        output.show_json(workers)
    elif not workers:
        output.say(f"No worker reports to the namespace {app.namespace} of {app.address}.")
    else:
        output.show_table(COLUMNS, map(row_of, workers), SPARE)
        for worker in workers:
            _show_problems(worker)


@commands.command()
@click.argument("id")
@options.as_json
def show(app: App, id: str, as_json: bool) -> None:
    """Show one worker, with its processes. ID may also be that of a process, as a job gives it."""
    worker = app.fleet.worker(id)
    if as_json:
        output.show_json(worker)
        return
    fields = dict(zip(COLUMNS, row_of(worker), strict=True))
    output.show_fields(**fields, host=worker.host, pid=str(worker.pid), reported=worker.reported_at)
    if worker.processes:
        rows = [
            [each.id, each.busy, each.completed, each.failed, output.duration(each.uptime)]
            for each in worker.processes
        ]
        output.say("")
        output.show_table(["process", "busy", "completed", "failed", "uptime"], rows)
    _show_problems(worker)
    if worker.traceback:
        output.say_lines(worker.traceback.rstrip())


@commands.command()
@click.argument("id")
@options.as_json
def logs(app: App, id: str, as_json: bool) -> None:
    """Print what a worker and its jobs last logged."""
    output.show_log(id, app.fleet.logs(id), as_json=as_json)


@commands.command()
@_id_unless_group
@_group
def stop(app: App, id: str | None, group: str | None) -> None:
    """Stop a worker. Its running jobs get their grace period."""
    _tell(app.fleet.stop, id, group)


@commands.command()
@_id_unless_group
@_group
@click.option(
    "--no-wait", is_flag=True, help="Return at once, without waiting to see whether the restart succeeds."
)
def restart(app: App, id: str | None, group: str | None, no_wait: bool) -> None:
    """Replace a worker's processes with new ones, which import the code afresh.

    The old ones work until the new are ready. If the new ones cannot start, this fails with their error.
    """
    if no_wait:
        _tell(app.fleet.restart, id, group, wait=False)
    else:
        _expect_one(id, group)
        output.say(f"Restarted {', '.join(app.fleet.restart(id, group=group))}.")


@commands.command()
@_id_unless_group
@_group
@click.option("--processes", "-p", type=int, metavar="N", help="Processes of each worker.")
@click.option("--concurrency", "-c", type=int, metavar="N", help="Jobs at once in each process.")
def scale(app: App, id: str | None, group: str | None, **sizes: int | None) -> None:
    """Change a running worker's processes or concurrency."""
    _tell(app.fleet.scale, id, group, **sizes)


@commands.command()
@click.argument("id")
def unregister(app: App, id: str) -> None:
    """Forget a stopped or dead worker, with its history and its log."""
    app.fleet.unregister(id)
    output.say(f"Unregistered {id}.")


def _expect_one(id: str | None, group: str | None) -> None:
    if (id is None) == (group is None):
        raise click.UsageError("Give either ID or --group. Name an app as module:attribute.")


def _tell(command: Callable[..., list[str]], id: str | None, group: str | None, **details: object) -> None:
    """Send one of `app.fleet`'s commands to a worker or a group, and print which workers it went to."""
    _expect_one(id, group)
    output.say(f"Told {', '.join(command(id, group=group, **details))} to {command.__name__}.")
