"""The list of commands, and what they share: the version, and how errors end the process."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from treadle.cli.framework import output
from treadle.model.errors import TreadleError

_COMMANDS = {
    "worker": "worker.worker",
    "serve": "serve.serve",
    "enqueue": "enqueue.enqueue",
    "jobs": "jobs.commands",
    "tags": "tags.commands",
    "queues": "queues.commands",
    "failures": "failures.commands",
    "lanes": "lanes.commands",
    "limits": "limits.commands",
    "workers": "workers.commands",
    "schedules": "schedules.commands",
    "streams": "streams.commands",
    "top": "top.top",
    "events": "events.events",
    "store": "store.commands",
    "pq": "priority_queues.commands",
    "pipe": "pipes.commands",
    "monitor": "monitor.monitor",
    "doctor": "doctor.doctor",
    "backup": "backup.backup",
    "schema": "schema.schema",
    "export": "moving.export",
    "import": "moving.import_",
    "migrate": "moving.migrate",
    "download": "download.download",
}
_INTERRUPTED = 130


class _Program(click.Group):
    """The top-level group. It imports only the command that runs, which keeps the start quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Click suggests a spelling from the commands that are loaded.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            module, attribute = _COMMANDS[name].split(".")
            self.add_command(getattr(import_module(f"treadle.cli.commands.{module}"), attribute), name)
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    "treadle",
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(package_name="treadle", message="treadle %(version)s")
def program() -> None:
    """Background jobs and shared state for Python.

    Name your app as module:attribute, as in `treadle worker tasks:app`, or just its store with --url.
    """


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is, for a locale that lacks a character
    try:
        program(prog_name="treadle", windows_expand_args=False)  # a * is for keys and cron, never for files
    except TreadleError as error:
        output.show_error(error)
        sys.exit(1)
