"""`treadle tags`: count, await, cancel or retry the jobs that have one tag."""

import click

from treadle.app import App
from treadle.cli.commands.jobs import change_matching, show_changed
from treadle.cli.framework import options, output
from treadle.cli.framework.command import Commands
from treadle.client.client import make_query
from treadle.model.jobs import UNFINISHED, State
from treadle.model.text import counted

_tag = click.argument("name", metavar="TAG")

commands = Commands(help="Count, wait for, cancel or retry the jobs that have a tag.")


def _show_counts(name: str, jobs: dict[State, int], as_json: bool) -> None:
    if as_json:
        output.show_json(jobs)
    else:
        output.show_table(["tag", *(state.value for state in jobs)], [[name, *jobs.values()]])


@commands.command()
@_tag
@options.as_json
def counts(app: App, name: str, as_json: bool) -> None:
    """Count a tag's jobs by state."""
    _show_counts(name, app.tag(name).counts(), as_json)


@commands.command()
@_tag
@options.seconds("--timeout", "Wait no longer than this.")
@options.as_json
def wait(app: App, name: str, timeout: float | None, as_json: bool) -> None:
    """Wait until no job with a tag is unfinished, and count them. Exits with 1 if any has failed."""
    jobs = app.tag(name).wait(timeout)
    _show_counts(name, jobs, as_json)
    if failed := jobs[State.FAILED]:
        output.show_error(f"{counted(failed, 'job')} with the tag {name} failed.")
        raise SystemExit(1)


@commands.command()
@_tag
@options.yes
@options.as_json
def cancel(app: App, name: str, yes: bool, as_json: bool) -> None:
    """Cancel a tag's unfinished jobs, and those that they enqueue meanwhile."""
    tag = app.tag(name)
    unfinished = sum(jobs for state, jobs in tag.counts().items() if state in UNFINISHED)
    question = f"Cancel {counted(unfinished, 'job')} with the tag {name}, and any that they enqueue?"
    options.confirm(question, unless=yes or not unfinished)
    cancelled = tag.cancel() if unfinished else 0
    show_changed("cancel", cancelled, "" if cancelled else "The tag has no unfinished jobs.", as_json)


@commands.command()
@_tag
@options.yes
@options.as_json
def retry(app: App, name: str, yes: bool, as_json: bool) -> None:
    """Retry a tag's failed jobs."""
    query = make_query(State.FAILED, None, None, tag=name)
    show_changed("retry", *change_matching(app, "retry", query, f" with the tag {name}", yes=yes), as_json)
