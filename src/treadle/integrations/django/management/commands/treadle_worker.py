"""`manage.py treadle_worker`: `treadle worker`, for a backend's app."""

from collections.abc import Sequence
from typing import Any

from django.core.checks.registry import registry
from django.core.management.base import BaseCommand, CommandError

from treadle.cli.program import program
from treadle.integrations.django.backend import PROJECT, get_app
from treadle.integrations.django.framework import InvalidTaskBackend, task_backends
from treadle.model.errors import TreadleError


class Command(BaseCommand):
    help = "Run the project's tasks. It also takes every option that `treadle worker --help` lists."

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> Any:
        parser = super().create_parser(prog_name, subcommand, allow_abbrev=False, **kwargs)
        parser.add_argument("--backend", default="default", help="An alias in the TASKS setting.")

        def keep_the_workers_options(args: Sequence[str]) -> Any:
            options, unknown = parser.parse_known_args(args)
            options.args = unknown
            return options

        parser.parse_args = keep_the_workers_options
        return parser

    def get_check_kwargs(self, options: dict[str, Any]) -> Any:
        """Skip Django's check of TASKS if some alias cannot be loaded, since that check would raise.

        It is the check with no tag, so asking for all the tags leaves it out.
        """
        try:
            task_backends.all()
        except Exception:
            return {"tags": registry.tags_available()}
        return super().get_check_kwargs(options)

    def handle(self, *args: str, backend: str, **options: Any) -> None:
        try:
            get_app(backend)
            program(["worker", f"{PROJECT}:{backend.replace('-', '_')}", *args], prog_name="treadle")
        except (TreadleError, InvalidTaskBackend) as error:
            raise CommandError("\n".join([str(error), *getattr(error, "__notes__", ())])) from error
