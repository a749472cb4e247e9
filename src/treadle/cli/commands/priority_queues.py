"""`treadle pq`: priority queues, with operands in the order that rpq's script takes them."""

import copy
import sys
from typing import Any

import click

from treadle.app import App
from treadle.cli.framework import calls, options, output
from treadle.cli.framework.command import Commands
from treadle.client.client import Order
from treadle.model.limits import MAX_PRIORITY
from treadle.model.text import counted
from treadle.structures.priority_queue import DEFAULT_PRIORITY

_queue = click.argument("name", metavar="QUEUE")
_order = click.argument("order", metavar="[desc|asc]", default="desc")
_count = click.argument("count", type=int, required=False)

commands = Commands(help="Push to, pop from and look into priority queues.")


@commands.command(create=True)
@_queue
@click.argument("item")
@click.argument("priority", default=DEFAULT_PRIORITY)
def push(app: App, name: str, item: str, priority: int) -> None:
    """Add an item, and print how many were new. If ITEM is -, add each line of standard input."""
    items = filter(None, (line.rstrip("\r\n") for line in sys.stdin)) if item == "-" else [item]
    print(app.priority_queue(name).push_many(items, priority))


@commands.command()
@_queue
@_order
@_count
@click.option("--block", is_flag=True, help="Wait for an item.")
@options.seconds("--timeout", "Wait for an item, but no longer than this.")
@options.as_json
def pop(
    app: App, name: str, order: str, count: int | None, block: bool, timeout: float | None, as_json: bool
) -> None:
    """Remove items and print them. A negative COUNT means all."""
    items = app.priority_queue(name).pop(*_how_many(order, count), block=block, timeout=timeout)
    output.show_strings(items, as_json=as_json)


@commands.command()
@_queue
@_order
@_count
@click.option("--offset", metavar="N", default=0, help="How many to skip.")
@click.option("--priorities", is_flag=True, help="Show priorities too.")
@options.as_json
def peek(
    app: App, name: str, order: str, count: int | None, offset: int, priorities: bool, as_json: bool
) -> None:
    """Print items and leave them queued. Its aliases are list and view."""
    items = app.priority_queue(name).items(*_how_many(order, count), offset)
    if not priorities:
        output.show_strings([item for item, _ in items], as_json=as_json)
    elif as_json:
        output.show_json([{"item": item, "priority": priority} for item, priority in items])
    else:
        output.show_table(["item", "priority"], items)


@commands.command()
@_queue
@click.argument("min_priority", type=float, required=False)
@click.argument("max_priority", type=float, required=False)
def count(app: App, name: str, min_priority: float | None, max_priority: float | None) -> None:
    """Print the number of items, or of those within the bounds. Its alias is size."""
    print(app.priority_queue(name).count(min_priority, max_priority))


@commands.command()
@_queue
@click.argument("task")
@click.option("--count", type=int, metavar="N", help="The most items to take. By default all.")
@options.order
def feed(app: App, name: str, task: str, count: int | None, order: Order) -> None:
    """Turn items into jobs of TASK."""
    jobs = app.priority_queue(name).feed(calls.task_called(app, task), count, order)
    output.say(f"Enqueued {counted(len(jobs), 'job')}.")


@commands.command()
@options.as_json
def names(app: App, as_json: bool) -> None:
    """List the priority queues that have items."""
    output.show_strings(app.priority_queues(), as_json=as_json)


@commands.command(cls=click.Command)
def script() -> None:
    """Print the path of the Lua script for `redis-cli --eval`."""
    from importlib.resources import files

    print(files("treadle.structures") / "rpq.lua")


for _alias, _original in {"list": peek, "view": peek, "size": count}.items():
    commands.add_command(copy.copy(_original), _alias)
    commands.commands[_alias].hidden = True


def _how_many(order: str, count: int | None) -> tuple[int, Any]:
    """Return the count and the order that the operands give. Either operand may have been left out."""
    if count is None and order.removeprefix("-").isdecimal():
        order, count = "desc", int(order)
    return 1 if count is None else MAX_PRIORITY if count < 0 else count, order
