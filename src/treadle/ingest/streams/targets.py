"""Turns a stream's items into jobs, and tells how many of those are still waiting."""

import reprlib
from collections.abc import Sequence
from typing import Any

from treadle.client.client import Client
from treadle.codec.jsonable import strictly_jsonable
from treadle.codec.shapes import Mode
from treadle.engines.ops import Op
from treadle.engines.records import line_of
from treadle.ingest.streams.buffer import NewJob
from treadle.ingest.streams.items import Malformed
from treadle.model.errors import TreadleError, UnstorableValue
from treadle.model.jobs import UNSTARTED
from treadle.policy.history import shorten
from treadle.tasks.sending import store_all
from treadle.tasks.task import Enqueuer

_PREVIEW = reprlib.Repr()
_PREVIEW.maxstring = _PREVIEW.maxother = 1000


class TargetTasks:
    """The tasks that a stream feeds. `rejects` is the task whose failed jobs keep the malformed items."""

    def __init__(
        self, client: Client, targets: Sequence[Enqueuer[..., Any]], rejects: Enqueuer[..., Any]
    ) -> None:
        self._client = client
        self._targets = list(targets)
        self._lenient = [target.converting(Mode.PLAIN) for target in targets]
        self._rejects = rejects
        self._lines = {line_of(target.queue, target.name) for target in targets}

    def jobs_for(self, item: Any) -> list[NewJob]:
        """Return the jobs for an item, which is one for each target."""
        if type(item) is Malformed:
            return [self._reject(item.data, item.reason)]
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

    def _reject(self, data: Any, reason: str) -> NewJob:
        """Make a job that will fail, and that holds the item as it is or in its JSON form.

        If neither form can be stored, the job's error says so and shows the start of the item.
        """
        reason = shorten(reason)
        try:
            call = self._rejects.prepare(data, reason)
        except UnstorableValue:
            try:
                call = self._rejects.prepare(strictly_jsonable(data), reason)
            except (UnstorableValue, RecursionError):
                preview = shorten(_PREVIEW.repr(data))
                call = self._rejects.prepare(
                    None, f"{reason} The item could not be kept. It was like {preview}"
                )
        return call.placement, call.body

    def backlog(self) -> Op[int]:
        """Return how many of the targets' jobs have not started."""
        tallies, _ = yield from self._client.engine.tallies()
        return sum(tally.jobs for tally in tallies if tally.line in self._lines and tally.state in UNSTARTED)
