"""Commands that act on an app: each takes an optional APP before its own operands, and --url and --namespace."""

import math
import os
import re
from itertools import takewhile
from typing import Any

import click

from treadle.cli.startup.target import Target, app_exists, is_local, looks_like_an_app, open_store

_ABOUT_APP = "APP is your app, as module:attribute, a module or a .py file; by default $TREADLE_APP."
_FLAG = re.compile(r"-(?![\d.]|inf$).")


class TargetCommand(click.Command):
    """A command that takes APP, --url and --namespace. Its function gets them as one `target`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.epilog = _ABOUT_APP
        self._operands = [each for each in self.params if isinstance(each, click.Argument)]
        self.params = [
            click.Argument(["target"], metavar="[APP]", callback=lambda _, __, word: word or None),
            *self.params,
            click.Option(
                ["--url"],
                metavar="URL",
                help="The store. By default the app's, else $TREADLE_URL, else sqlite:///treadle.db.",
            ),
            click.Option(
                ["--namespace"], metavar="NAME", help="The namespace. By default the app's, else treadle."
            ),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        known = {name for option in options for name in option.opts}
        # This lets a negative number be an operand, while a misspelt option is still an error.
        flags = filter(_FLAG.match, takewhile("--".__ne__, args))
        ctx.ignore_unknown_options = all(flag.partition("=")[0] in known for flag in flags)
        _, words, _ = click.Command(None, params=[*options]).make_parser(ctx).parse_args(list(args))
        if not (words and self._starts_with_the_app(words)):
            args = [os.environ.get("TREADLE_APP", ""), *args]
        rest = super().parse_args(ctx, args)
        ctx.params["target"] = Target(*map(ctx.params.pop, ("target", "url", "namespace")))
        return rest

    def _starts_with_the_app(self, words: list[str]) -> bool:
        """Return whether the first operand is APP, which is optional.

        Ids, keys and names such as `order:new` look like apps too, so the number of operands is considered first.
        """
        first = words[0]
        least = sum(each.required for each in self._operands)
        most = math.inf if any(each.nargs < 0 for each in self._operands) else len(self._operands)
        if len(words) <= least:
            return looks_like_an_app(first) and ":" in first and is_local(first)
        if len(words) > most:
            return not most or looks_like_an_app(first) or app_exists(first)
        if not looks_like_an_app(first):
            return most == math.inf and is_local(first)
        # Before a task and its values, a misspelt app must not pass for a name.
        return app_exists(first) or (most == math.inf and least > 0)


class AppCommand(TargetCommand):
    """A command whose function gets the loaded `app`. A missing SQLite file is an error unless `create` is true."""

    def __init__(self, *args: Any, create: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._create = create

    def invoke(self, ctx: click.Context) -> Any:
        ctx.params["app"] = open_store(*ctx.params.pop("target"), create=self._create)
        return super().invoke(ctx)


class Commands(click.Group):
    """A group of `AppCommand`s, listed in the order that they were written."""

    command_class: type[click.Command] = AppCommand

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class FirstByDefault(Commands):
    """A group that runs its first command when none is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        word = args[0] if args else "-"
        unnamed = word.startswith("-") or looks_like_an_app(word) or app_exists(word) or "://" in word
        if unnamed and word not in (*self.commands, *ctx.help_option_names):
            args = [next(iter(self.commands)), *args]
        return super().parse_args(ctx, args)
