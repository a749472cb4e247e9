"""Steps that are saved in the user's own transaction, so that their effect on that database happens exactly once."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from treadle.client.relay import Relay
from treadle.engines.ops import Op, arun, run
from treadle.engines.postgres.user_connections import UserConnection
from treadle.model.errors import InvalidOption
from treadle.tasks.emitter import Emitter
from treadle.tasks.steps import Steps, call_awaiting, call_blocking

if TYPE_CHECKING:
    from treadle.tasks.side_by_side import SideBySide

P = ParamSpec("P")
R = TypeVar("R")

_STILL_OURS = "\tin a transaction"  # No step of a user's has a name that starts with a tab.


class Stepping(Protocol):
    """A running job, as far as these steps need one."""

    key: int
    emitter: Emitter | None

    def open_steps(self) -> Steps | None: ...
    def open_side_by_side(self) -> "SideBySide": ...


class InTransaction:
    """What `current_job().using(connection=...)` returns. Its steps are saved with that connection's rows."""

    def __init__(self, job: Stepping, relay: Relay, connection: UserConnection) -> None:
        self._job = job
        self._outbox = relay.outbox
        self._connection = connection

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function, and save its value in the connection's transaction.

        Once that has committed, later attempts skip the call. If the function raises, what it wrote is undone.
        """
        steps = self._job.open_steps()
        assert steps
        codec = steps.codec_for(name, function)
        with self._connection.savepoint():
            saved = run(self._begin(steps, name))
            if saved is not None:
                return codec.decode(saved)  # type: ignore[no-any-return]
            value = call_blocking(name, function, *args, **kwargs)
            run(self._finish(steps, name, codec.encode(value)))
        return value

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def astep(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def astep(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The asyncio form of `step`. The function may be `async def` or a plain function."""
        steps = self._job.open_steps()
        assert steps
        codec = steps.codec_for(name, function)
        with self._job.open_side_by_side().staying_awake():
            async with self._connection.asavepoint():
                saved = await arun(self._begin(steps, name))
                if saved is not None:
                    return codec.decode(saved)
                value = await call_awaiting(name, function, *args, **kwargs)
                await arun(self._finish(steps, name, codec.encode(value)))
        return value

    def _begin(self, steps: Steps, name: str) -> Op[bytes | None]:
        """Take the step, and return its value if an earlier attempt has saved one."""
        status, saved = yield from self._outbox.begin_step(
            self._connection, self._job.key, name, steps.attempt
        )
        if status == "used":
            # Counting the uses, as plain steps do, would go wrong once a rollback had undone one of them.
            raise InvalidOption(
                f"The job has already taken a step named {name!r} in a transaction. "
                "Give each a name of its own, such as one with the row's id."
            )
        if status == "new":
            # The steps of a completed job are deleted in the end. A worker that has been cut off for that long must not
            # take the step again, and this raises unless the job is still its own.
            yield from steps.save(_STILL_OURS, b"\xc0")
        elif saved is None:
            raise _ended_inside(name)
        return saved

    def _finish(self, steps: Steps, name: str, value: bytes) -> Op[None]:
        # Saving any step stores the job's output first. A replay would not emit it again.
        if self._job.emitter:
            yield from steps.save(_STILL_OURS, b"\xc0")
        if not (yield from self._outbox.finish_step(self._connection, self._job.key, name, value)):
            raise _ended_inside(name)


def _ended_inside(name: str) -> InvalidOption:
    return InvalidOption(
        f"The function of the step {name!r} has committed or rolled back its transaction, so the step has no value. "
        "Leave that to the code around the step."
    )
