"""`treadle workers`: list the workers, read their logs, and stop, restart or scale them."""

from datetime import timedelta
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Table

from treadle.cli import output
from treadle.cli.options import AsJson, FirstByDefault, Namespace, Target, Url, operands, split_target
from treadle.cli.target import open_store
from treadle.client.fleet import Fleet
from treadle.model.fleet import WorkerInfo

OneWorker = Annotated[list[str], operands("ID")]
WorkerOrGroup = Annotated[list[str] | None, operands("[ID]")]
Group = Annotated[
    str | None,
    typer.Option("--group", "-g", metavar="NAME", help="Every live worker of this group, in place of ID."),
]

_STYLES = {"running": "green", "standby": "cyan", "stopping": "yellow", "stopped": "dim", "dead": "red"}


commands = typer.Typer(cls=FirstByDefault, help="List the workers; read a log; stop, restart or scale them.")


def duration(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds)))


def workers_table(workers: list[WorkerInfo]) -> Table:
    return output.table(
        ["worker", "status", "group", "queues", "busy", "jobs/s", "done", "failed", "memory", "uptime"],
        (
            [
                each.id,
                output.cell(each.status, _STYLES[each.status]),
                each.group,
                ",".join(each.queues or ["all"]),
                f"{each.busy}/{sum(process.concurrency for process in each.processes)}",
                round(each.rate, 1) if each.rate < 100 else round(each.rate),
                each.completed,
                each.failed,
                decimal(each.memory, precision=0) if each.status.live else None,
                duration(each.uptime),
            ]
            for each in workers
        ),
    )


@commands.command("list")
def list_workers(
    target: Target = None, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """List the workers as they last reported. This is also what plain `treadle workers` does."""
    app = open_store(target, url, namespace)
    workers = app.workers()
    if as_json:
        output.show_json(workers)
    elif not workers:
        output.say(f"No worker reports to the namespace {app.namespace} of {app.address}.")
    else:
        output.console().print(workers_table(workers))
        for process in (process for worker in workers for process in worker.processes):
            for problem in process.problems:
                output.say(f"Problem in {process.id}: {problem}", "yellow")


@commands.command()
def logs(
    words: OneWorker,
    job: Annotated[bool, typer.Option("--job", help="ID is that of a job.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Print what a worker and its jobs last logged."""
    target, (name,) = split_target(words, "ID")
    app = open_store(target, url, namespace)
    lines = app.job(name).logs() if job else app.fleet.logs(name)
    if as_json:
        output.show_json(lines)
    elif lines:
        output.say_lines("\n".join(map(str, lines)))
    else:
        output.note(f"{name} has logged nothing.")


@commands.command()
def stop(
    words: WorkerOrGroup = None, group: Group = None, url: Url = None, namespace: Namespace = None
) -> None:
    """Stop a worker. Its running jobs get their grace period."""
    fleet, name = _addressed(words, group, url, namespace)
    _confirm("stop", fleet.stop(name, group=group))


@commands.command()
def restart(
    words: WorkerOrGroup = None, group: Group = None, url: Url = None, namespace: Namespace = None
) -> None:
    """Replace a worker's processes with new ones, which import the code afresh."""
    fleet, name = _addressed(words, group, url, namespace)
    _confirm("restart", fleet.restart(name, group=group))


@commands.command()
def scale(
    words: WorkerOrGroup = None,
    processes: Annotated[
        int | None, typer.Option("--processes", "-p", help="Processes of each worker.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option("--concurrency", "-c", help="Jobs at once in each process.")
    ] = None,
    group: Group = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Change a running worker's processes or concurrency."""
    fleet, name = _addressed(words, group, url, namespace)
    _confirm("scale", fleet.scale(name, group=group, processes=processes, concurrency=concurrency))


@commands.command()
def unregister(words: OneWorker, url: Url = None, namespace: Namespace = None) -> None:
    """Forget a stopped or dead worker, with its history and its log."""
    target, (name,) = split_target(words, "ID")
    open_store(target, url, namespace).fleet.unregister(name)
    output.say(f"Unregistered {name}.")


def _addressed(
    words: list[str] | None, group: str | None, url: str | None, namespace: str | None
) -> tuple[Fleet, str | None]:
    target, names = split_target(words, "ID, or --group,") if group is None else split_target(words)
    return open_store(target, url, namespace).fleet, names[0] if names else None


def _confirm(action: str, ids: list[str]) -> None:
    output.say(f"Told {', '.join(ids)} to {action}.")
