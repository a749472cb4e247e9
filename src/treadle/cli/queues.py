"""`treadle queues`: sizes and problems; pausing, resuming and purging."""

from typing import Annotated

import typer

from treadle.cli import output
from treadle.cli.options import (
    AsJson,
    FirstByDefault,
    Namespace,
    Target,
    Url,
    Yes,
    confirm,
    operands,
    split_target,
)
from treadle.cli.target import open_store
from treadle.model.jobs import UNSTARTED, State
from treadle.model.text import counted

OneQueue = Annotated[list[str], operands("QUEUE")]


commands = typer.Typer(cls=FirstByDefault, help="Show the queues' sizes; pause, resume or purge one.")


@commands.command()
def counts(
    target: Target = None, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Count each queue's jobs by state. This is also what plain `treadle queues` does."""
    app = open_store(target, url, namespace)
    queues = app.queues()
    if as_json:
        output.show_json(queues)
    elif not queues:
        output.say(f"There are no jobs in the namespace {app.namespace} of {app.address}.")
    else:
        output.show_table(
            ["queue", *State],
            (
                [f"{each.name} (paused)" if each.paused else each.name, *each.counts.values()]
                for each in queues
            ),
        )
        for task, limit in {task: limit for each in queues for task, limit in each.limits.items()}.items():
            output.say(f"Limit of {task}: {limit}.")
        for queue in queues:
            for task, jobs in queue.unserved.items():
                output.say(f"Problem: {unserved(queue.name, task, jobs)}", "yellow")


def unserved(queue: str, task: str, jobs: int) -> str:
    return f"No live worker takes {task} from {queue} ({counted(jobs, 'job')} unserved)."


@commands.command()
def pause(words: OneQueue, url: Url = None, namespace: Namespace = None) -> None:
    """Stop workers from starting a queue's jobs. Running jobs finish."""
    target, (name,) = split_target(words, "QUEUE")
    queue = open_store(target, url, namespace, create=True).queue(name)
    queue.pause()
    output.say(f"Paused {name}, which has {counted(queue.counts()[State.PENDING], 'pending job')}.")


@commands.command()
def resume(words: OneQueue, url: Url = None, namespace: Namespace = None) -> None:
    """Let workers start a paused queue's jobs again."""
    target, (name,) = split_target(words, "QUEUE")
    queue = open_store(target, url, namespace).queue(name)
    was_paused = queue.is_paused()
    queue.resume()
    output.say(f"Resumed {name}." if was_paused else f"{name} was not paused.")


@commands.command()
def purge(
    words: OneQueue,
    state: Annotated[
        list[State] | None, typer.Option(help="Delete the jobs in this state instead. Repeatable.")
    ] = None,
    yes: Yes = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Delete a queue's jobs that have not started."""
    target, (name,) = split_target(words, "QUEUE")
    queue, states = open_store(target, url, namespace).queue(name), state or UNSTARTED
    doomed = sum(jobs for each, jobs in queue.counts().items() if each in states)
    confirm(f"Delete {counted(doomed, 'job')} from {name}?", unless=yes or not doomed)
    output.say(f"Deleted {counted(queue.purge(states), 'job')} from {name}.")
