"""Turns a stream's items into jobs, and tells how many of those are still waiting."""

import reprlib
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import structs

from treadle.client.client import Client
from treadle.codec.jsonable import strictly_jsonable
from treadle.codec.shapes import Mode
from treadle.codec.signature import Signature
from treadle.engines.ops import Op
from treadle.engines.records import BUILT_IN_TASKS, Placement, line_of, split_line
from treadle.ingest.streams.buffer import NewJob
from treadle.ingest.streams.items import Malformed, NamedCall
from treadle.ingest.streams.own_ids import own_id
from treadle.model.errors import InvalidOption, JobRefused, TreadleError, UnstorableValue
from treadle.model.jobs import UNSTARTED
from treadle.model.text import REDACT
from treadle.policy.history import shorten
from treadle.tasks.options import Using, moment
from treadle.tasks.sending import store_all
from treadle.tasks.task import Enqueuer

_MOST_NAMES_REMEMBERED = 1024
_PREVIEW = reprlib.Repr()
_PREVIEW.maxstring = _PREVIEW.maxother = 1000


class TargetTasks:
    """The tasks that a stream feeds. With no `targets`, those are whichever tasks its items name.

    `rejects` is the task whose failed jobs keep the malformed items.
    """

    def __init__(
        self,
        client: Client,
        targets: Sequence[Enqueuer[..., Any]],
        task_named: Callable[[str], Enqueuer[..., Any]],
        rejects: Enqueuer[..., Any],
    ) -> None:
        self._client = client
        self._targets = list(targets)
        self._lenient = [target.converting(Mode.PLAIN) for target in targets]
        self._task_named = lru_cache(_MOST_NAMES_REMEMBERED)(task_named)
        self._rejects = rejects
        self._lines = {line_of(target.queue, target.name) for target in targets}

    def jobs_for(self, item: Any) -> list[NewJob]:
        """Return the jobs for an item, which is one for each target unless the item names its task."""
        if type(item) is Malformed:
            return [self._reject(item.data, item.reason, item.id)]
        if type(item) is NamedCall:
            return [self._job_named_by(item)]
        if not self._targets:
            return [self._reject(item, "The stream has no into=, so each item must be a treadle.NamedCall.")]
        jobs = []
        for index, target in enumerate(self._targets):
            try:
                call = target.prepare(item)
            except TreadleError:
                jobs.append(self._convert(index, item))
            else:
                jobs.append((call.placement, call.body))
        return jobs

    def enqueue(self, item: Any) -> Op[object]:
        return store_all(self._client, self.jobs_for(item))

    def reject_refused(self, placement: Placement, body: bytes, refusal: JobRefused) -> NewJob:
        """Return the failed job that keeps a call which a hook has refused, since its source cannot be told."""
        task = split_line(placement.line)[1]
        args, kwargs, _ = self._client.signature_for(task).read(body)
        call = {"task": task, "args": args, "kwargs": kwargs or {}}
        return self._reject(call, f"An on_enqueue hook has refused it: {refusal}", own_id(placement))

    def _job_named_by(self, item: NamedCall) -> NewJob:
        try:
            target = _with_options(self._target_named(item.task), item.options)
            call = target.prepare(*item.args, **item.kwargs).for_later("A stream")
            placement = _expiring_at(call.placement, item.deadline) if item.deadline else call.placement
        except TreadleError as error:
            plain = {"task": item.task, "args": item.args, "kwargs": item.kwargs}
            kept = plain if item.original is None else item.original
            return self._reject(kept, str(error), item.options.get("id"))
        self._lines.add(placement.line)
        return placement, call.body

    def _target_named(self, name: str) -> Enqueuer[..., Any]:
        task = self._task_named(name)  # If the name is an alias, this gives the task's own name.
        if task.name in BUILT_IN_TASKS:
            raise InvalidOption(f"The task name {name!r} is Treadle's own.")
        if not self._lenient:
            return task
        for target in self._lenient:
            if target.name == task.name:
                return target
        raise InvalidOption(f"The task {name} is not among those in the stream's into=.")

    def _convert(self, index: int, item: Any) -> NewJob:
        """Make a job by converting an item, such as a dict from JSON, to the type that the task takes.

        Later items probably need the same, so the task converts them from now on.
        """
        try:
            call = self._lenient[index].prepare(item)
        except TreadleError as error:
            return self._reject(item, str(error))
        self._targets[index] = self._lenient[index]
        return call.placement, call.body

    def _reject(self, data: Any, reason: str, job_id: str | None = None) -> NewJob:
        """Make a job that will fail, and that holds the item as it is or in its JSON form.

        If neither form can be stored, the job's error says so and shows the start of the item.
        """
        reason, rejects = shorten(reason), self._rejects
        if any(signature.redacted for signature in self._signatures()):
            rejects = rejects.carrying(REDACT, [0])  # The item may hold what one of its tasks redacts.
        with suppress(InvalidOption):  # The id may be the very thing that is wrong with the item.
            rejects = _with_options(rejects, {"id": job_id})
        try:
            call = rejects.prepare(data, reason)
        except UnstorableValue:
            try:
                call = rejects.prepare(strictly_jsonable(data), reason)
            except (UnstorableValue, RecursionError):
                preview = shorten(_PREVIEW.repr(data))
                call = rejects.prepare(None, f"{reason} The item could not be kept. It was like {preview}")
        return call.placement, call.body

    def _signatures(self) -> Iterable[Signature]:
        return [target.signature for target in self._targets] or self._client.signatures.values()

    def backlog(self) -> Op[int]:
        """Return how many of the targets' jobs have not started."""
        tallies, _ = yield from self._client.engine.tallies()
        return sum(tally.jobs for tally in tallies if tally.line in self._lines and tally.state in UNSTARTED)


def _with_options(task: Enqueuer[..., Any], options: Using) -> Enqueuer[..., Any]:
    """Apply an item's options. A clash of its id is made an error, so that `settle_ids` gets to decide."""
    defaults: Using = {"on_conflict": "error"} if options.get("id") else {}
    return task.using(**(defaults | options))


def _expiring_at(placement: Placement, deadline: datetime) -> Placement:
    """Turn a deadline into an expiry, which counts from when the job is due."""
    now = time.time_ns() // 1000
    left = moment("deadline", deadline) - max(now + placement.delay, placement.at or 0)
    if left > 0:
        return structs.replace(placement, expires=left)
    # Only 0 will do. With the least expiry that `using` gives, a worker could claim the job before the clock ticks.
    return structs.replace(placement, expires=0, delay=0, at=None)
