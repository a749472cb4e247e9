"""What a task can see of its own job."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from treadle.client.ids import id_of
from treadle.client.info import moment_of
from treadle.codec.signature import Arguments, Options
from treadle.engines.records import Details, split_line
from treadle.policy.history import History


class JobFacts(Struct, eq=False):
    """The facts about a running job that do not change during one attempt."""

    key: int  # It is 0 in a direct call.
    line: str
    body: bytes = b""
    created: int = 0  # When the job was stored, in microseconds.
    details: Details | None = None
    options: Options = None
    arguments: Arguments | None = None

    @property
    def id(self) -> str:
        """The job's id, or "direct-call" if the task was called directly."""
        return id_of(self.key, self.details.alias if self.details else None) if self.key else "direct-call"

    @property
    def queue(self) -> str:
        """The name of the queue that the job came from."""
        return split_line(self.line)[0]

    @property
    def task(self) -> str:
        """The name of the job's task."""
        return split_line(self.line)[1]

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments of the task's call, without its dependencies. A batch has its list of items.

        A thread or asyncio task that outlives the job must read them first, since they may be gone once it completes.
        """
        return tuple(self.arguments[0]) if self.arguments else ()

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments of the task's call, without its dependencies. They last as long as `args`."""
        return dict(self.arguments[1]) if self.arguments else {}

    @property
    def retries_left(self) -> int:
        """How many more attempts the job may have if this one fails. It is 0 in the last one."""
        return 0

    @property
    def lane(self) -> str | None:
        """The lane that the job was enqueued in, or None if it has none."""
        return self.details.lane if self.details else None

    @property
    def item_ids(self) -> list[str]:
        """In a batch task, the id of each item, in order. They are the same on every attempt."""
        return [self.id]

    @property
    def tags(self) -> list[str]:
        """The job's tags, which the jobs that it enqueues inherit. A batch has those that all of its items share."""
        return list(self.details.tags or ()) if self.details else []

    @property
    def item_tags(self) -> list[list[str]]:
        """In a batch task, the tags of each item, in order."""
        return [self.tags]

    @property
    def history(self) -> History:
        """The record of the job's earlier attempts, with counts of its failures and crashes. It is internal."""
        return History(self.details.history if self.details else "")

    @property
    def attempt(self) -> int:
        """The number of this attempt. It starts at 1, and counts every earlier attempt, however that one ended."""
        return self.history.attempts + 1 if self.details else 1

    @property
    def scheduled_for(self) -> datetime | None:
        """When the job was due, if it had a time. For a schedule's job that is the tick, on every attempt."""
        return moment_of((self.options or {}).get("tick", self.details.due)) if self.details else None

    @property
    def headers(self) -> dict[str, str]:
        """The headers that the job was enqueued with."""
        headers: dict[str, str] = (self.options or {}).get("headers", {})
        return headers
