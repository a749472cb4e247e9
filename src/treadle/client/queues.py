"""Queues: their sizes, and operations on all of one queue's jobs."""

from collections import defaultdict

from treadle.client.actions import change_all
from treadle.client.client import Client, States, make_query
from treadle.client.profiles import read_profiles
from treadle.client.task_limits import read_limits
from treadle.engines.ops import Op, twins
from treadle.engines.records import split_line
from treadle.model import limits
from treadle.model.jobs import UNSTARTED, QueueInfo, State


class Queue:
    """A named queue of jobs, which can be counted, paused and purged. `app.queue(name)` returns one.

    Its `name` attribute is the queue's name.
    """

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self.name = limits.name("queue", name)

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    def _info(self) -> Op[QueueInfo]:
        """Return the queue's size and whether it is paused. A queue that has never been used is empty."""
        queues = {queue.name: queue for queue in (yield from list_queues(self._client))}
        return queues.get(self.name) or QueueInfo(self.name, False, dict.fromkeys(State, 0), {}, {})

    def _counts(self) -> Op[dict[State, int]]:
        """Return the number of the queue's jobs in each state."""
        return self._client.counts(self.name)

    def _is_paused(self) -> Op[bool]:
        """Return whether the queue is paused."""
        _, paused = yield from self._client.engine.tallies()
        return self.name in paused

    def _pause(self) -> Op[None]:
        """Stop workers from starting this queue's jobs. Running jobs finish, and new ones can be enqueued."""
        return self._client.engine.pause(self.name, True)

    def _resume(self) -> Op[None]:
        """Let workers start this queue's jobs again after `pause`."""
        return self._client.engine.pause(self.name, False)

    def _purge(self, state: States = UNSTARTED) -> Op[int]:
        """Delete the scheduled, waiting and pending jobs, or those in `state`. Returns how many.

        That includes jobs that have started, and now sleep or wait for a signal, a child or a retry.
        """
        return change_all(self._client, "delete", make_query(state, None, self.name))

    def _retry_failed(self, task: str | None = None) -> Op[int]:
        """Run every failed job again. Returns how many."""
        return change_all(self._client, "retry", make_query(State.FAILED, task, self.name))

    info, ainfo = twins(_info)
    counts, acounts = twins(_counts)
    is_paused, ais_paused = twins(_is_paused)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)
    purge, apurge = twins(_purge)
    retry_failed, aretry_failed = twins(_retry_failed)


def list_queues(client: Client) -> Op[list[QueueInfo]]:
    """Return every queue that has jobs or is paused, sorted by name."""
    yield from client.catch_up()
    tallies, paused = yield from client.engine.tallies()
    live = yield from read_profiles(client.engine)
    limits_of = yield from read_limits(client, live)
    queues: dict[str, dict[str, dict[State, int]]] = defaultdict(dict, {name: {} for name in paused})
    for tally in sorted(tallies, key=lambda tally: tally.line):
        queue, task = split_line(tally.line)
        queues[queue].setdefault(task, dict.fromkeys(State, 0))[tally.state] = tally.jobs
    return [
        QueueInfo(
            name=name,
            paused=name in paused,
            counts={state: sum(counts[state] for counts in tasks.values()) for state in State},
            tasks=tasks,
            unserved={
                task: counts[State.PENDING]
                for task, counts in tasks.items()
                if counts[State.PENDING] and not any(worker.serves(name, task) for worker in live)
            },
            limits={task: words for task in tasks if (words := str(limits_of(task)))},
        )
        for name, tasks in sorted(queues.items())
    ]
