"""Writes the command reference from the command line's own help."""

import re
from collections.abc import Iterator

import click

from docsite.markup import NOTICE, document, fenced, fill, inline, link_to, paragraphs
from treadle.cli.framework.command import TargetCommand
from treadle.cli.program import program

_INTRODUCTION = """This page lists every command with its options, as `--help` prints them.
[Using the command line](cli.md) has examples, and explains exit codes and output."""


def page() -> str:
    root = click.Context(program, info_name="treadle", **program.context_settings)
    commands = list(_children(root))
    shared = TargetCommand("shared")
    return document(
        "# Command reference",
        NOTICE.format(source="the commands' help"),
        fill(_INTRODUCTION),
        _table("Command", [(link_to(each.command_path), _summary(each.command)) for each in commands]),
        "## Options that commands share",
        fill(f"{inline(shared.epilog)} Every command that takes `[APP]` also takes these options."),
        _options(shared.params, root),
        *(
            block
            for each in commands
            for block in _command(each, "##", {option.name for option in shared.params})
        ),
    )


def _children(context: click.Context) -> Iterator[click.Context]:
    for name in context.command.list_commands(context):
        command = context.command.get_command(context, name)
        if not command.hidden:
            yield click.Context(command, context, name, **command.context_settings)


def _summary(command: click.Command) -> str:
    return inline(re.split(r"(?<=\.)\s", command.help)[0])


def _command(context: click.Context, level: str, shared: set[str]) -> Iterator[str]:
    command = context.command
    yield f"{level} `{context.command_path}`"
    if isinstance(command, click.Group):
        yield from paragraphs(command.help)
        for child in _children(context):
            yield from _command(child, f"{level}#", shared)
        return
    yield fenced("text", " ".join([context.command_path, *command.collect_usage_pieces(context)]))
    yield from paragraphs(command.help)
    hidden = shared if isinstance(command, TargetCommand) else ()
    yield _options([each for each in command.params if each.name not in hidden], context)


def _options(parameters: list[click.Parameter], context: click.Context) -> str:
    rows = []
    for option in parameters:
        if isinstance(option, click.Option) and not option.hidden:
            flags, _ = option.get_help_record(context)
            choices = re.search(r" \[(.*\|.*)\]$", flags)  # A bar cannot be written in code inside a table.
            words = [inline(option.help or "")]
            if choices:
                flags = f"{flags[: choices.start()]} VALUE"
                words.append(f"The choices are {', '.join(f'`{each}`' for each in choices[1].split('|'))}.")
            if default := option.get_help_extra(context).get("default"):
                words.append(f"The default is `{default}`.")
            rows.append((f"`{flags}`", " ".join(words)))
    return _table("Option", rows) if rows else ""


def _table(first_column: str, rows: list[tuple[str, str]]) -> str:
    return "\n".join([f"| {first_column} | Description |", "|---|---|", *(f"| {a} | {b} |" for a, b in rows)])
