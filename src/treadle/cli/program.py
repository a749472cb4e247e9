"""Every command, and what they share: the version, and how errors end the process."""

import io
import sys
from typing import Annotated

import typer
from typer.core import TyperCommand

from treadle.cli import (
    backup,
    doctor,
    download,
    enqueue,
    fleet,
    jobs,
    monitor,
    moving,
    output,
    pipes,
    priority_queues,
    queues,
    schedules,
    serve,
    store,
    top,
    worker,
)
from treadle.cli.options import Command
from treadle.model.errors import TreadleError

program = typer.Typer(
    name="treadle",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

program.command()(worker.worker)
program.command()(serve.serve)
program.command(cls=enqueue.TakesNegativeNumbers)(enqueue.enqueue)
program.add_typer(jobs.commands, name="jobs")
program.add_typer(queues.commands, name="queues")
program.add_typer(fleet.commands, name="workers")
program.command()(top.top)
program.add_typer(schedules.commands, name="schedules")
program.add_typer(store.commands, name="store")
program.add_typer(priority_queues.commands, name="pq")
program.add_typer(pipes.commands, name="pipe")
program.command()(monitor.monitor)
program.command()(doctor.doctor)
program.command()(backup.backup)
program.command()(moving.export)
program.command("import")(moving.import_)
program.command()(moving.migrate)
program.command()(download.download)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"treadle {version('treadle')}")
        raise typer.Exit


@program.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Background jobs and shared state for Python.

    Name your app as module:attribute, as in `treadle worker tasks:app`, or just its store with --url.
    """


def _use_our_usage_lines(group: typer.Typer) -> None:
    for command in group.registered_commands:
        if command.cls is TyperCommand:
            command.cls = Command
    for inner in group.registered_groups:
        assert inner.typer_instance
        _use_our_usage_lines(inner.typer_instance)


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is, for a locale that lacks a character
    _use_our_usage_lines(program)
    try:
        program(prog_name="treadle")
    except TreadleError as error:
        output.show_error(error)
        sys.exit(1)
