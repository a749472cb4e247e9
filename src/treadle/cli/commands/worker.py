"""`treadle worker`: a supervisor and its worker processes."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import click
from msgspec import structs

from treadle.app import App
from treadle.cli.commands.burst import note_leftovers, show_progress
from treadle.cli.framework import options, output
from treadle.cli.framework.command import TargetCommand
from treadle.cli.startup.child import make_worker
from treadle.cli.startup.logs import LogFormat, set_up_logging
from treadle.cli.startup.outline import load_outline
from treadle.cli.startup.target import Target
from treadle.model import limits
from treadle.model.errors import InvalidOption, StoreError
from treadle.model.fleet import WorkerGroup
from treadle.worker.settings import Settings
from treadle.worker.supervision.restarts import RestartOptions
from treadle.worker.supervision.supervisor import Supervisor
from treadle.worker.telemetry.identity import Identity
from treadle.worker.telemetry.supervisor_reporter import reporting_on


@click.command(cls=TargetCommand)
@click.option("--queues", "-q", metavar="A,B", multiple=True, help="The queues to serve. By default all.")
@click.option(
    "--concurrency", "-c", type=int, metavar="N", help="Jobs at once in each process. By default 16."
)
@click.option(
    "--processes", "-p", type=int, metavar="N", help="Worker processes. By default 1, or as the group says."
)
@click.option(
    "--group", "-g", metavar="NAME", help="Join this group of the app, and take the defaults from it."
)
@click.option("--id", metavar="ID", help="Register under this id, and stay listed after stopping.")
@options.seconds("--report-interval", "The time between the worker's status reports, or 0 for none.", 1)
@options.seconds("--lease", "How long the worker may be silent before other workers take its jobs.", 10)
@options.seconds("--grace", "The time that running jobs get to finish at shutdown.", 25)
@click.option("--burst", is_flag=True, help="Exit once nothing is due or running.")
@click.option("--max-jobs", type=int, metavar="N", help="Replace a process after this many jobs.")
@click.option(
    "--max-memory", metavar="SIZE", help="Replace a process that grows past this: 512 (MiB), or 2G."
)
@options.seconds("--restart-timeout", "The time that a restart's new processes get to become ready.", 120)
@click.option(
    "--stop-first", is_flag=True, help="In a restart, let the old processes exit before lifespans start."
)
@click.option("--reload", is_flag=True, help="Restart when a Python file under the current folder changes.")
@click.option(
    "--health-port", type=int, metavar="PORT", help="Answer probes at /live and /ready on this port."
)
@click.option("--health-host", metavar="HOST", default="127.0.0.1", help="The address for probes.")
@options.log_level
@options.log_format
def worker(
    target: Target,
    queues: tuple[str, ...],
    concurrency: int | None,
    processes: int | None,
    group: str | None,
    id: str | None,
    report_interval: float,
    lease: float,
    grace: float,
    burst: bool,
    max_jobs: int | None,
    max_memory: str | None,
    restart_timeout: float,
    stop_first: bool,
    reload: bool,
    health_port: int | None,
    health_host: str,
    log_level: str,
    log_format: LogFormat,
) -> None:
    """Run jobs. SIGTERM or Ctrl-C lets running jobs finish, and a second one hands them back at once.

    SIGHUP replaces the processes with new ones, as `treadle workers restart` does.
    """
    if target.spec is None:
        raise click.UsageError("Name the app whose tasks to run, as in `treadle worker tasks:app`.")
    folder = str(Path.cwd())
    app, outline = load_outline(target)
    set_up_logging(log_level, log_format)
    identity = Identity.checked(id, outline.groups, group, report_interval).supervised()
    if processes is None:
        processes = identity.group.processes if identity.group else 1
    names = [name.strip() for each in queues for name in each.split(",")] if queues else None
    settings = structs.replace(
        Settings.checked(*identity.defaults_for(names, concurrency), lease, grace, outline.keep),
        max_jobs=None if max_jobs is None else limits.whole("--max-jobs", max_jobs, 1),
        max_memory=None if max_memory is None else _size(max_memory),
    )
    limits.whole("--processes", processes, 1, limits.MAX_PROCESSES)
    restarts = RestartOptions(limits.seconds("--restart-timeout", restart_timeout, positive=True), stop_first)
    if log_format == "text":
        _introduce(app, outline.tasks, settings, processes, identity.group)
    recipe = partial(make_worker, folder, target, log_level, log_format, settings, identity)
    supervisor = Supervisor(
        recipe, app.client.engine, settings, processes, restarts, burst=burst, patient=reload
    )
    with ExitStack() as stack:
        if health_port is not None:
            from treadle.worker.supervision.health import serve_health

            port = limits.whole("--health-port", health_port, 1, 65535)
            stack.enter_context(serve_health(supervisor, health_host, port))
        if reload:
            stack.enter_context(_in_background(_reloader(supervisor.restart)))
        if burst and sys.stderr.isatty():
            stack.enter_context(
                _in_background(lambda over: show_progress(app, outline.tasks, settings, over))
            )
        stack.enter_context(reporting_on(supervisor, identity, app.client.engine))
        supervisor.run()
    if burst and log_format == "text":
        with suppress(StoreError):
            note_leftovers(app, outline.tasks, settings)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(?:i?b)?)?", text.strip().lower())
    if not match or not float(match[1]):
        raise limits.refuse("--max-memory", "a size such as 512M or 2G", text)
    return int(float(match[1]) * 1024 ** ("kmg".index(match[2] or "m") + 1))


def _introduce(
    app: App, tasks: list[str], settings: Settings, processes: int, group: WorkerGroup | None
) -> None:
    if group and group.mode == "failover":
        each = f" in the process that leads {group.name}; {processes} here can lead or stand by"
    else:
        each = f" in each of {processes} processes" if processes > 1 else ""
    output.show_fields(
        store=app.address,
        namespace=app.namespace,
        queues=", ".join(settings.queues or ["all"]),
        tasks=", ".join(tasks) or "none",
        concurrency=f"{settings.concurrency}{each}",
    )
    if not tasks:
        output.note("This app has no tasks. If they are in other modules, name those in App(include=[...]).")
    if not app.client.engine.shared:
        output.note("Each process has a memory:// store of its own, so it will see no jobs from elsewhere.")


@contextmanager
def _in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` on a thread during the block. `work` gets an event that is set when it should return."""
    over = threading.Event()
    thread = threading.Thread(target=work, args=(over,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(timeout=1)


def _reloader(restart: Callable[[], None]) -> Callable[[threading.Event], None]:
    try:
        import watchfiles
    except ImportError:
        raise InvalidOption("--reload needs watchfiles. Install it, or Treadle's `reload` extra.") from None

    def watch(over: threading.Event) -> None:
        for changes in watchfiles.watch(Path.cwd(), watch_filter=watchfiles.PythonFilter(), stop_event=over):
            output.note(f"{min(path for _, path in changes)} has changed. Restarting.")
            restart()

    return watch
