"""`treadle worker`: a supervisor and its worker processes."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import structs

from treadle.app import App
from treadle.cli import output
from treadle.cli.logs import LogFormat, set_up_logging
from treadle.cli.options import Namespace, Target, Url
from treadle.cli.target import load_app
from treadle.client.client import GATHER
from treadle.model import limits
from treadle.model.errors import InvalidOption, StoreError
from treadle.model.jobs import FINISHED, State
from treadle.model.text import counted

if TYPE_CHECKING:
    from treadle.worker.settings import Settings


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def worker(
    target: Target = None,
    queues: Annotated[
        list[str] | None,
        typer.Option("--queues", "-q", metavar="A,B", help="The queues to serve. By default all."),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option("--concurrency", "-c", help="Jobs at once in each process. By default 16.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option("--processes", "-p", help="Worker processes. By default 1.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            "--group", "-g", metavar="NAME", help="Join this group of the app, and take the defaults from it."
        ),
    ] = None,
    worker_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Register under this id, and stay listed after stopping."),
    ] = None,
    report_interval: Annotated[
        float, typer.Option(help="Seconds between reports on itself; 0 for none.")
    ] = 1,
    lease: Annotated[float, typer.Option(help="Seconds of silence after which its jobs go to others.")] = 10,
    grace: Annotated[float, typer.Option(help="Seconds that running jobs get to finish at shutdown.")] = 25,
    burst: Annotated[bool, typer.Option("--burst", help="Exit once nothing is due or running.")] = False,
    max_jobs: Annotated[int | None, typer.Option(help="Replace a process after this many jobs.")] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Replace a process that grows past this: 512 (MiB), or 2G."),
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a Python file here changes.")
    ] = False,
    health_port: Annotated[
        int | None, typer.Option(help="Answer probes at /live and /ready on this port.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="The address for probes.")] = "127.0.0.1",
    log_level: Annotated[Level, typer.Option(case_sensitive=False)] = Level.INFO,
    log_format: Annotated[LogFormat, typer.Option(case_sensitive=False)] = LogFormat.TEXT,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Run jobs. SIGTERM or Ctrl-C lets running jobs finish, and a second one hands them back at once."""
    from treadle.cli.child import WorkerRecipe
    from treadle.worker.reporting.identity import Identity
    from treadle.worker.reporting.overseer import Overseer
    from treadle.worker.settings import Settings
    from treadle.worker.supervisor import Supervisor

    if target is None:
        raise typer.BadParameter("Name the app whose tasks to run, as in `treadle worker tasks:app`.")
    app = load_app(target, url, namespace)
    set_up_logging(log_level, log_format)
    identity = Identity.checked(worker_id, app.groups, group, report_interval).supervised()
    if processes is None:
        processes = identity.group.processes if identity.group else 1
    names = [name.strip() for each in queues for name in each.split(",")] if queues else None
    settings = structs.replace(
        Settings.checked(*identity.defaults_for(names, concurrency), lease, grace, app.keep),
        max_jobs=None if max_jobs is None else limits.whole("--max-jobs", max_jobs, 1),
        max_memory=None if max_memory is None else _size(max_memory),
    )
    limits.whole("--processes", processes, 1, limits.MAX_PROCESSES)
    if log_format is LogFormat.TEXT:
        _introduce(app, settings, processes)
    recipe = WorkerRecipe(target, url, namespace, log_level, log_format, settings, identity)
    supervisor = Supervisor(recipe, app.client.engine, settings, processes, burst=burst, patient=reload)
    with ExitStack() as stack:
        if health_port is not None:
            from treadle.worker.health import serve_health

            stack.enter_context(
                serve_health(supervisor, health_host, limits.whole("--health-port", health_port, 1, 65535))
            )
        if reload:
            stack.enter_context(_in_background(_reloader(supervisor.restart)))
        if burst and sys.stderr.isatty():
            stack.enter_context(_in_background(lambda over: _show_progress(app, settings, over)))
        stack.enter_context(Overseer(supervisor, identity, app.client.engine).reporting())
        supervisor.run()
    if burst and log_format is LogFormat.TEXT:
        with suppress(StoreError):
            _remark_on_leftovers(app, settings)


def _remark_on_leftovers(app: App, settings: "Settings") -> None:
    """A burst that ends at once over a misspelt task or queue would otherwise look like success."""
    for queue in app.queues():
        for task, jobs in queue.unserved.items():
            left = f"Left {counted(jobs, 'job')} of {task} on {queue.name}"
            if settings.queues and queue.name not in settings.queues:
                output.note(f"{left}: this worker serves only {', '.join(settings.queues)}.")
            elif task not in app.registry.tasks and task != GATHER:
                output.note(f"{left}: this app has no task of that name.")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(?:i?b)?)?", text.strip().lower())
    if not match or not float(match[1]):
        raise limits.refuse("--max-memory", "a size such as 512M or 2G", text)
    return int(float(match[1]) * 1024 ** ("kmg".index(match[2] or "m") + 1))


def _introduce(app: App, settings: "Settings", processes: int) -> None:
    output.show_fields(
        {
            "store": app.address,
            "namespace": app.namespace,
            "queues": ", ".join(settings.queues or ["all"]),
            "tasks": ", ".join(sorted(app.registry.tasks)) or "none",
            "slots": f"{settings.concurrency}"
            + (f" in each of {processes} processes" if processes > 1 else ""),
        }
    )
    if not app.registry.tasks:
        output.note("This app has no tasks. If they are in other modules, name those in App(include=[...]).")
    if app.address == "memory://":
        output.note("Each process has a memory:// store of its own, so it will see no jobs from elsewhere.")


@contextmanager
def _in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """`work` is given an event that is set when it should return."""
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


def _show_progress(app: App, settings: "Settings", over: threading.Event) -> None:
    from rich import progress

    def count(*states: State) -> int:
        served = (queue for queue in queues if settings.queues is None or queue.name in settings.queues)
        known = (
            counts for queue in served for task, counts in queue.tasks.items() if task in app.registry.tasks
        )
        return sum(counts[state] for counts in known for state in states)

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        "{task.description}",
    )
    with progress.Progress(*columns, console=output.console(stderr=True)) as display, suppress(StoreError):
        bar, queues = display.add_task(""), app.queues()
        finished_before, failed_before, last_round = count(*FINISHED), count(State.FAILED), False
        while not last_round:
            last_round = over.wait(0.1)
            queues = app.queues()
            done, failed = max(0, count(*FINISHED) - finished_before), count(State.FAILED) - failed_before
            total = done + count(State.PENDING, State.PROCESSING, State.WAITING)
            display.update(
                bar, completed=done, total=total, description=f"{failed:,} failed" if failed > 0 else ""
            )
