"""Turns a structure's contents into jobs, with no loss and no duplicate, though the two may be on different shards.

1. The structure sets a numbered batch aside, atomically. It has one such batch at most.
2. The jobs are inserted behind a fence, which lets each number through once, ever.
3. The structure forgets the batch.

Whoever finds a batch staged takes the last two steps, whether its maker died or is merely slow.
"""

from collections.abc import Sequence
from itertools import groupby, repeat
from typing import Any

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.engines.ops import Op
from treadle.engines.records import Fence, Group
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.tasks.calls import Call
from treadle.tasks.sending import send_groups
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
    return call


def insert_once(client: Client, fence: Fence, calls: Sequence[Call[Any]]) -> Op[tuple[int, list[Job[Any]]]]:
    """The first job's key, and the jobs, unless someone else had already stored them."""
    groups = [
        Group(placement, [call.body for call in alike])
        for placement, alike in groupby(calls, lambda call: call.placement)
    ]
    inserted = yield from send_groups(client, groups, fence)
    jobs: list[Job[Any]] = []
    if inserted[0].created:
        for group, first in zip(groups, inserted, strict=True):
            jobs += map(Job, repeat(client), range(first.key, first.key + len(group.bodies)))
    return inserted[0].key, jobs
