"""A tag: all the jobs that carry one name, to count, wait for, cancel or follow as a whole."""

import time
from typing import TypeVar

from msgspec import structs

from treadle.client.actions import change_all
from treadle.client.client import Client, make_query
from treadle.client.held_tags import TagHold
from treadle.client.job import Job
from treadle.codec.values import pack
from treadle.engines.ops import Op, Sleep, arun, run, twins
from treadle.engines.records import TAG_END, Placement, line_of, split_line, tag_end_name
from treadle.model import limits
from treadle.model.errors import InvalidOption, ResultTimeout
from treadle.model.jobs import UNFINISHED, State
from treadle.model.limits import Duration
from treadle.tasks.calls import Call
from treadle.tasks.sending import inherited_tags
from treadle.tasks.workflows import Flow

R = TypeVar("R")

_LONGEST_CANCEL = 30  # A cancel ends after this many seconds, even if a producer keeps adding jobs.
_BETWEEN_ROUNDS = 0.01
_TIME_TO_HEAR_OF_CANCEL = 0.25


class Tag:
    """The jobs that have one tag. `app.tag(name)` returns one. A tag need not be created, and takes no room itself.

    Its `name` attribute is the tag, as text.
    """

    def __init__(self, client: Client, name: str | int) -> None:
        self.name = limits.label("A tag", name)
        self._client = client
        self._unfinished = make_query(UNFINISHED, None, None, tag=self.name)

    def __repr__(self) -> str:
        return f"<Tag {self.name}>"

    def _counts(self) -> Op[dict[State, int]]:
        """Return how many jobs with this tag are in each state. Jobs that are past retention no longer count."""
        yield from self._client.catch_up()
        return dict.fromkeys(State, 0) | (yield from self._client.engine.count_tagged(self.name))

    def _wait(self, timeout: Duration | None = None) -> Op[dict[State, int]]:
        """Wait until no job with this tag is unfinished, and return the counts.

        Raises ResultTimeout after `timeout`.
        """
        seconds = limits.timeout(timeout)
        if self.name in inherited_tags():
            raise InvalidOption(
                f"This job has the tag {self.name!r}, so it would wait for itself. Use tag.then()."
            )
        deadline = time.monotonic() + seconds
        while True:
            began = time.monotonic()
            # The newest job is the likeliest to end last, so this loop has few rounds.
            newest, total = yield from self._client.engine.select(self._unfinished, 0, 1)
            if not newest:
                if counts := (yield from self.final_counts()):
                    return counts
                continue
            if (now := time.monotonic()) >= deadline:
                raise ResultTimeout(
                    f"The tag {self.name!r} has unfinished jobs after {seconds:g} s: {total:,}."
                )
            # The read counts the jobs, which takes long if there are many. This leaves the store most of its time.
            yield Sleep(min(3 * (now - began), deadline - now))
            yield from self._client.results.wait(newest[0], max(0, deadline - time.monotonic()))

    def final_counts(self) -> Op[dict[State, int] | None]:
        """Return the counts if no job is unfinished, or else None. It is internal."""
        counts = yield from self._counts()
        if any(counts[state] for state in UNFINISHED):
            return None
        if self._client.relay:  # The last job may have committed another to the outbox just before it ended.
            yield from self._client.relay.flush()
            return counts if counts == (yield from self._counts()) else None
        return counts

    def _cancel(self) -> Op[int]:
        """Cancel every unfinished job with this tag, and those that they enqueue meanwhile. Returns how many."""
        total = yield from change_all(self._client, "cancel", self._unfinished)
        began = quiet_since = time.monotonic()
        hold = TagHold(self._client.engine.maps, self.name)
        while time.monotonic() < began + _LONGEST_CANCEL:
            if cancelled := (yield from change_all(self._client, "cancel", self._unfinished)):
                total, quiet_since = total + cancelled, time.monotonic()
                yield from hold.renew()
                continue
            # A job that was running can add others until its worker has heard of the cancel.
            may_grow = total and time.monotonic() < quiet_since + _TIME_TO_HEAR_OF_CANCEL
            if may_grow and any(session.live for session in (yield from self._client.engine.sessions())):
                yield Sleep(_BETWEEN_ROUNDS)
            elif (yield from self.final_counts()):
                break
        yield from hold.release()
        return total

    def _retry_failed(self) -> Op[int]:
        """Retry every failed job with this tag, and return how many were retried."""
        return change_all(self._client, "retry", make_query(State.FAILED, None, None, tag=self.name))

    def then(self, flow: Flow[R]) -> Job[R]:
        """Enqueue a prepared call or a workflow that starts once no job with this tag is unfinished.

        It starts however those jobs ended, and at once if there are none, so enqueue the first of them before.
        """
        return run(self._then(flow))

    async def athen(self, flow: Flow[R]) -> Job[R]:
        """The asyncio form of `then`: enqueue what is to start once no job with this tag is unfinished."""
        return await arun(self._then(flow))

    def _then(self, flow: Flow[R]) -> Op[Job[R]]:
        if not isinstance(flow, Flow):
            raise limits.refuse(
                "What follows a tag", "a workflow or a prepared call, such as report.prepare()", flow
            )
        first, _ = flow.plan(self._client).calls[0]
        queue = split_line(first.line)[0]
        end = Placement(line_of(queue, TAG_END), first.priority, unique=tag_end_name(self.name, queue))
        plan = Call[None](self._client, end, pack(([self.name], None, None))).then(flow).plan(self._client)
        if any(self.name in placement.tags for placement, _ in plan.calls):
            raise InvalidOption(
                f"A job that follows the tag {self.name!r} cannot have it: it would wait for itself."
            )
        plan.change_all(lambda placement: structs.replace(placement, inherits_tags=False))
        return (yield from plan.enqueue())

    counts, acounts = twins(_counts)
    wait, await_ = twins(_wait)
    cancel, acancel = twins(_cancel)
    retry_failed, aretry_failed = twins(_retry_failed)
