"""`treadle queues`: sizes and problems; pausing, resuming and purging."""

import click

from treadle.app import App
from treadle.cli.commands.jobs import change_matching
from treadle.cli.framework import options, output
from treadle.cli.framework.command import FirstByDefault
from treadle.client.client import make_query
from treadle.model.jobs import UNSTARTED, QueueInfo, State
from treadle.model.text import counted

_queue = click.argument("name", metavar="QUEUE")

commands = FirstByDefault(help="Show the queues' sizes; pause, resume or purge one.")


def label(queue: QueueInfo) -> str:
    return f"{queue.name} (paused)" if queue.paused else queue.name


def unserved(queue: str, task: str, jobs: int) -> str:
    return f"No live worker takes {task} from {queue} ({counted(jobs, 'job')} unserved)."


@commands.command()
@options.as_json
def counts(app: App, as_json: bool) -> None:
    """Count each queue's jobs by state. This is also what plain `treadle queues` does."""
    queues = app.queues()
    if as_json:
        output.show_json(queues)
    elif not queues:
        output.say(f"There are no jobs in the namespace {app.namespace} of {app.address}.")
    else:
        output.show_table(
            ["queue", *(state.value for state in State)],
            ([label(each), *each.counts.values()] for each in queues),
            spare=["cancelled", "completed"],
        )
        for task, limit in {task: limit for each in queues for task, limit in each.limits.items()}.items():
            output.say(f"Limit of {task}: {limit}.")
        for queue in queues:
            for task, jobs in queue.unserved.items():
                output.say(f"Problem: {unserved(queue.name, task, jobs)}", "yellow")


@commands.command(create=True)
@_queue
def pause(app: App, name: str) -> None:
    """Stop workers from starting a queue's jobs. Running jobs finish."""
    queue = app.queue(name)
    queue.pause()
    output.say(f"Paused {name}, which has {counted(queue.counts()[State.PENDING], 'pending job')}.")


@commands.command()
@_queue
def resume(app: App, name: str) -> None:
    """Let workers start a paused queue's jobs again."""
    queue = app.queue(name)
    was_paused = queue.is_paused()
    queue.resume()
    output.say(f"Resumed {name}." if was_paused else f"{name} was not paused.")


@commands.command()
@_queue
@options.only_states
@options.yes
def purge(app: App, name: str, states: tuple[str, ...], yes: bool) -> None:
    """Delete a queue's scheduled, waiting and pending jobs, even if they have started, or those in --state."""
    query = make_query(states or UNSTARTED, None, name)
    deleted, why = change_matching(app, "delete", query, f" from {name}", yes=yes)
    output.say(
        f"Deleted {counted(deleted, 'job')} from {name}." if deleted else f"Nothing was changed. {why}"
    )
