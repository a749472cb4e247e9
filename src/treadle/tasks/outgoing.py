"""Shows each new job to the app's `on_enqueue` hooks, and stores the headers that they add."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

from msgspec import msgpack

from treadle.client.client import Client
from treadle.codec.signature import Body, split_body
from treadle.engines.records import Placement, split_line
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.lazy import lazy

T = TypeVar("T")

# This comes on top of the limit for a job's size, so that a hook cannot make a job too large.
_MAX_ADDED_BYTES = 64 * 1024


class OutgoingJob:
    """A job that is about to be stored, as an `on_enqueue` hook sees it. Only changes to its `headers` are kept.

    `task` and `queue` are the names of the job's task and queue. `priority`, `lane` and `tags` are the values that the
    job will be stored with.

    `id` is its custom id, or None. Once an enqueue of this job alone has stored it, `id` is the stored job's.
    In a `dry_run` the hook can only refuse the job, and will see it again when it is stored.
    """

    def __init__(
        self, sending: "Sending", placement: Placement, body: bytes, headers: dict[str, str]
    ) -> None:
        self.queue, self.task = split_line(placement.line)
        self.id = placement.alias
        self.priority = placement.priority
        self.lane = placement.lane
        self.tags = placement.tags
        self.headers = headers
        self.dry_run = sending.dry_run
        self._sending = sending
        self._body = body

    def __repr__(self) -> str:
        return f"<OutgoingJob of {self.task}>"

    @lazy
    def _call(self) -> Body:
        return self._sending.client.signature_for(self.task).read(self._body)

    @property
    def args(self) -> tuple[Any, ...]:
        """The job's positional arguments. A workflow's step lacks the result that it will be given first."""
        return tuple(self._call[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        """The job's keyword arguments."""
        return dict(self._call[1] or {})

    def around_enqueue(self, factory: Callable[[], AbstractContextManager[T]]) -> T:
        """Enter `factory()` until the enqueue has ended, and return what that gives, such as a span or a timer.

        An enqueue of many jobs enters it once, however many of them ask.
        """
        return self._sending.enter_once(factory)


class Sending:
    """The context of one enqueue, which may store one job or many."""

    def __init__(self, client: Client, *, dry_run: bool = False) -> None:
        self.client = client
        self.dry_run = dry_run
        self._hooks = client.enqueue_hooks
        self._stack: ExitStack | None = None
        self._entered: dict[object, Any] = {}
        self._last: OutgoingJob | None = None

    def __enter__(self) -> "Sending":
        return self

    def __exit__(self, *error: Any) -> None:
        self._last = None  # It refers back to this, and a cycle would be slow to collect.
        if self._stack:
            self._stack.__exit__(*error)

    def enter_once(self, factory: Callable[[], AbstractContextManager[T]]) -> T:
        if factory not in self._entered:
            self._stack = self._stack or ExitStack()
            self._entered[factory] = self._stack.enter_context(factory())
        return self._entered[factory]  # type: ignore[no-any-return]

    def stamp(self, placement: Placement, body: bytes) -> bytes:
        """Call the hooks for a job of a user's task, and return its body with the headers that they have left."""
        if not self._hooks or split_line(placement.line)[1] in self.client.own_tasks:
            return body
        args, kwargs, options = split_body(body)
        own = msgpack.decode(options["headers"]) if options and "headers" in options else {}
        job = self._last = OutgoingJob(self, placement, body, dict(own))
        for hook in self._hooks:
            hook(job)
        if job.headers == own:
            return body
        stamped = msgpack.encode((args, kwargs, {**(options or {}), "headers": limits.headers(job.headers)}))
        if len(stamped) - len(body) > _MAX_ADDED_BYTES:
            raise InvalidOption(
                f"The on_enqueue hooks have added over 64 KiB of headers to a job of {job.task}."
            )
        return stamped

    def stored_as(self, job_id: str) -> None:
        """Take note of the id that the last job has been stored under."""
        if self._last:
            self._last.id = job_id
