"""`treadle pq`: priority queues, with operands in the order that rpq's script takes them."""

import sys
from importlib.resources import files
from typing import Annotated, Any

import typer

from treadle.cli import output
from treadle.cli.enqueue import TakesNegativeNumbers
from treadle.cli.operands import number, show_strings, split_operands, task_of, whole
from treadle.cli.options import AsJson, Namespace, Target, Url, operands, split_target
from treadle.cli.target import open_store
from treadle.model.limits import MAX_PRIORITY
from treadle.model.text import counted
from treadle.structures.priority_queue import DEFAULT_PRIORITY, PriorityQueue

Reading = Annotated[list[str], operands("QUEUE [desc|asc] [COUNT]")]

commands = typer.Typer(no_args_is_help=True, help="Push to, pop from and look into priority queues.")


@commands.command(cls=TakesNegativeNumbers)
def push(
    words: Annotated[list[str], operands("QUEUE ITEM [PRIORITY]")],
    priority: Annotated[
        int, typer.Option("--priority", "-p", metavar="N", help="The same as PRIORITY.")
    ] = DEFAULT_PRIORITY,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Add an item, or with - each line of standard input. Prints how many were new."""
    target, (name, item, rank) = split_operands(words, ["QUEUE", "ITEM"], optional=1)
    priority = whole("PRIORITY", rank) if rank else priority
    queue = open_store(target, url, namespace, create=True).priority_queue(name)
    items = filter(None, (line.rstrip("\r\n") for line in sys.stdin)) if item == "-" else [item]
    print(queue.push_many(items, priority))


@commands.command(cls=TakesNegativeNumbers)
def pop(
    words: Reading,
    wait: Annotated[float | None, typer.Option(metavar="SECONDS", help="Wait this long for an item.")] = None,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Remove items and print them. A negative COUNT means all."""
    queue, count, order = _reading(words, url, namespace)
    show_strings(queue.pop(count, order, timeout=wait), as_json=as_json)


@commands.command("view", cls=TakesNegativeNumbers, hidden=True)
@commands.command("list", cls=TakesNegativeNumbers, hidden=True)
@commands.command(cls=TakesNegativeNumbers)
def peek(
    words: Reading,
    priorities: Annotated[bool, typer.Option("--priorities", help="Show priorities too.")] = False,
    url: Url = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Print items and leave them queued. Also: list, view."""
    queue, count, order = _reading(words, url, namespace)
    if not priorities:
        show_strings(queue.peek(count, order), as_json=as_json)
    elif as_json:
        output.show_json([{"item": item, "priority": rank} for item, rank in queue.items(count, order)])
    else:
        output.show_table(["item", "priority"], queue.items(count, order))


class _TakesInfinity(TakesNegativeNumbers):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["-1e999" if word == "-inf" else word for word in args])


@commands.command("size", cls=_TakesInfinity, hidden=True)
@commands.command(cls=_TakesInfinity)
def count(
    words: Annotated[list[str], operands("QUEUE [MIN] [MAX]")], url: Url = None, namespace: Namespace = None
) -> None:
    """Print the number of items, or of those with a priority from MIN to MAX. Also: size."""
    target, (name, low, high) = split_operands(words, ["QUEUE"], optional=2)
    bounds = number("MIN", low or "-inf"), number("MAX", high or "inf")
    print(open_store(target, url, namespace).priority_queue(name).count(*bounds))


@commands.command()
def feed(
    words: Annotated[list[str], operands("QUEUE TASK")], url: Url = None, namespace: Namespace = None
) -> None:
    """Turn every item into a job of TASK."""
    target, (name, task) = split_target(words, "QUEUE", "TASK")
    app = open_store(target, url, namespace)
    jobs = app.priority_queue(name).feed(task_of(app, task))
    output.say(f"Enqueued {counted(len(jobs), 'job')}.")


@commands.command()
def names(
    target: Target = None, url: Url = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """List the priority queues that have items."""
    show_strings(open_store(target, url, namespace).priority_queues(), as_json=as_json)


@commands.command()
def script() -> None:
    """Print the path of the Lua script for `redis-cli --eval`."""
    print(files("treadle.structures") / "rpq.lua")


def _reading(words: list[str], url: str | None, namespace: str | None) -> tuple[PriorityQueue, int, Any]:
    target, (name, order, count) = split_operands(words, ["QUEUE"], optional=2)
    if order.removeprefix("-").isdecimal() and not count:
        order, count = "", order
    wanted = whole("COUNT", count or "1")
    queue = open_store(target, url, namespace).priority_queue(name)
    return queue, MAX_PRIORITY if wanted < 0 else wanted, order or "desc"
