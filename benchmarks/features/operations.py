"""The table of features. The HTTP client has the library's names, so most entries serve for both."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import treadle
from benchmarks.features.tasks import echo, save, total
from treadle.web.client import NewJob, NewSchedule

BULK, BATCH = 1000, 100
numbers = itertools.count()


class Operation(NamedTuple):
    """`call` is given the app or the HTTP client. It prepares, untimed, and gives `(object, method, *arguments)`.

    A last argument that is a dict is the keywords. `command` is formatted with the same tuple, and
    one that ends in ` <` reads the last argument as JSON lines.
    """

    what: str
    call: Callable[..., tuple]
    command: str | None = None
    over_http: Callable[..., tuple] | bool = True  # the same call, another, or none
    reads: bool = False


def fresh(via):
    return echo.enqueue(1) if isinstance(via, treadle.App) else via.enqueue("echo", 1)


def cancelled(via):
    (job := fresh(via)).cancel()
    return job


def stocked(via):
    (queue := via.priority_queue("books")).push(str(next(numbers)))
    return queue


def collected(via):
    (pipe := via.pipe("orders")).add(id := next(numbers), "collector", "a message")
    return pipe, "move", id, "collector", "done"


def messages():
    return [
        {"receiver": {"name": "orders", "id": n % 100}, "action": {"type": "add", "payload": {"sku": n}}}
        for n in itertools.islice(numbers, BULK)
    ]


def mapping(task, count):
    return {
        "call": lambda via: (task, "map", range(count)),
        "over_http": lambda via: (via, "enqueue_many", [NewJob(task.name, [n]) for n in range(count)]),
    }


ENQUEUE = {"call": lambda via: (echo, "enqueue", 1), "over_http": lambda via: (via, "enqueue", "echo", 1)}

# Reads come first, so that every interface reads the same store.
WITHOUT_A_WORKER = [
    Operation("job info", lambda via: (via.job("job"), "info"), "jobs show job", reads=True),
    Operation("list 100 jobs", lambda via: (via, "jobs"), "jobs list --limit 100", reads=True),
    Operation("counts", lambda via: (via.queue(), "counts"), "queues counts", reads=True),
    Operation(
        "read a chain of 3", lambda via: (via.job("chain"), "workflow"), "jobs workflow chain", reads=True
    ),
    Operation("list 10 schedules", lambda via: (via.schedules, "list"), "schedules list", reads=True),
    Operation("store get", lambda via: (via.store, "get", "key", False), "store get key", reads=True),
    Operation(
        "store set", lambda via: (via.store, "set", "other", f"{next(numbers):050}"), "store set {2} {3}"
    ),
    Operation("store incr", lambda via: (via.store, "incr", "count"), "store incr count", over_http=False),
    Operation("enqueue", command="enqueue echo 1", **ENQUEUE),
    Operation("cancel", lambda via: (fresh(via), "cancel"), "jobs cancel {0.id}"),
    Operation("retry", lambda via: (cancelled(via), "retry"), "jobs retry {0.id}"),
    Operation(
        "add a schedule",
        lambda via: (via.schedules, "add", str(next(numbers)), echo.prepare(1), {"cron": "@yearly"}),
        "schedules add {2} echo 1 --cron @yearly",
        lambda via: (via.schedules, "add", str(next(numbers)), NewSchedule("echo", [1], cron="@yearly")),
    ),
    Operation(
        "priority queue push",
        lambda via: (via.priority_queue("books"), "push", str(next(numbers))),
        "pq push books {2}",
    ),
    Operation("priority queue pop", lambda via: (stocked(via), "pop"), "pq pop books"),
    Operation("pipe move", collected, "pipe move orders {2} {3} {4}"),
    Operation(
        f"pipe register {BULK:,}",
        lambda via: (via.pipe("orders"), "register_messages", messages()),
        "pipe register-messages orders <",
    ),
    Operation(f"enqueue {BULK:,}", command="enqueue echo --from - --format jsonl <", **mapping(echo, BULK)),
]
# Each is timed until the result of its last job is in hand.
WITH_A_WORKER = [
    Operation("enqueue to result", command="enqueue echo 1 --wait", **ENQUEUE),
    Operation(
        "a chain of 3 to its result",
        lambda via: (echo.prepare(1).then(echo).then(echo), "enqueue"),
        over_http=False,
    ),
    Operation(
        f"a gather of {BATCH} to its result",
        lambda via: (treadle.gather(map(echo.prepare, range(BATCH))).then(total), "enqueue"),
        over_http=False,
    ),
    Operation(f"a batch of {BATCH} to its result", **mapping(save, BATCH)),
]
