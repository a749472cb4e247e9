"""Turns a structure's contents into jobs, with no loss and no duplicate, though the two may be on different shards.

1. The structure sets a numbered batch aside, atomically. It has one such batch at most.
2. The jobs are inserted behind a fence, which lets each number through once, ever.
3. The structure forgets the batch.

Whoever finds a batch staged takes the last two steps, whether its maker died or is merely slow.
"""

from collections.abc import Sequence
from typing import Any

from treadle.client.client import Client
from treadle.client.inserts import together
from treadle.client.job import Job
from treadle.engines.ops import Op
from treadle.engines.records import Fence
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.tasks.calls import Call
from treadle.tasks.outgoing import Sending
from treadle.tasks.sending import send_jobs
from treadle.tasks.task import Enqueuer


def check_task(task: object) -> None:
    if not isinstance(task, Enqueuer):
        raise limits.refuse("task", "a task of this app", task)


def check_call(client: Client, call: Call[Any]) -> Call[Any]:
    if call.client is not client:
        raise InvalidOption("The task belongs to another app.")
    if call.placement.single:
        raise InvalidOption(
            "The task has options that name one job, such as id=, but many jobs are to be made."
        )
    return call.for_later("A priority queue or a pipe")


def ask_hooks(client: Client, calls: Sequence[Call[Any]]) -> None:
    """Let the app's enqueue hooks refuse these calls, before their contents are staged."""
    with Sending(client, dry_run=True) as sending:
        for call in calls:
            sending.stamp(call.placement, call.body)


def insert_once(
    client: Client, fence: Fence, calls: Sequence[Call[Any]]
) -> Op[tuple[Sequence[int], list[Job[Any]]]]:
    """Store a job for each call. Returns their keys, and handles on them unless someone else had stored them."""
    jobs = together((call.placement, call.body) for call in calls)
    # A staged batch has no way back, so only `ask_hooks` can refuse it.
    inserted = yield from send_jobs(
        client, jobs, fence, if_refused=lambda placement, body, _: (placement, body)
    )
    return inserted.keys, [Job(client, key) for key in inserted.keys] if inserted.new[0] else []
