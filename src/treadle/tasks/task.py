"""A task: a function that can be called here or enqueued for a worker."""

import functools
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack

from treadle.client.client import Client
from treadle.client.job import Job
from treadle.codec.shapes import Mode
from treadle.codec.signature import Options, Signature
from treadle.engines.ops import arun, run
from treadle.engines.records import Placement, split_line
from treadle.model.errors import InvalidArguments
from treadle.tasks import options
from treadle.tasks.calls import Call, store_all
from treadle.tasks.context import CurrentJob, current
from treadle.tasks.registry import Definition

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
A = TypeVar("A")
A_contra = TypeVar("A_contra", contravariant=True)

_NO_KEYWORDS: dict[str, Any] = {}


class TakesOne(Protocol[A_contra, R]):
    """A task that can be called with one argument."""

    def prepare(self, argument: A_contra, /) -> Call[R]: ...
    def enqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]: ...
    async def aenqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]: ...


class Enqueuer(Generic[P, R]):
    """A task and the options to enqueue it with. `mode` says whether JSON-like arguments are converted."""

    def __init__(
        self,
        client: Client,
        signature: Signature,
        placement: Placement,
        carried: Options = None,
        mode: Mode = Mode.EXACT,
    ) -> None:
        self.signature = signature
        self._client = client
        self._placement = placement
        self._carried = carried
        self._mode = mode

    @property
    def name(self) -> str:
        return split_line(self._placement.line)[1]

    @property
    def queue(self) -> str:
        return split_line(self._placement.line)[0]

    @property
    def priority(self) -> int:
        return self._placement.priority

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def using(self, **using: Unpack[options.Using]) -> "Enqueuer[P, R]":
        """The same task with other options. This one is left as it is."""
        return Enqueuer(
            self._client, self.signature, *options.apply(using, self._placement, self._carried), self._mode
        )

    def converting(self, mode: Mode) -> "Enqueuer[..., R]":
        """The same task, taking arguments as JSON or a command line gives them."""
        return Enqueuer(self._client, self.signature, self._placement, self._carried, mode)

    def carrying(self, option: str, value: Any) -> "Enqueuer[P, R]":
        """The same task, whose jobs carry a value for the registry's epilogue of this name."""
        carried = {**(self._carried or {}), option: value}
        return Enqueuer(self._client, self.signature, self._placement, carried, self._mode)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """The call, to enqueue later or with others."""
        encode = self.signature.encode if self._mode is Mode.EXACT else self._convert_and_encode
        return Call(self._client, self._placement, encode(args, kwargs, self._carried))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job that will call the task with these arguments."""
        return self.prepare(*args, **kwargs).enqueue()

    def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Job[R]]:
        return self.prepare(*args, **kwargs).aenqueue()

    def enqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]:
        """Store a job for each tuple of arguments or prepared call, in atomic chunks of up to 1,000."""
        return run(store_all(self._client, self._encoded(calls)))

    async def aenqueue_many(self, calls: Iterable[Sequence[Any] | Call[R]]) -> list[Job[R]]:
        return await arun(store_all(self._client, self._encoded(calls)))

    def map(self: TakesOne[A, T], arguments: Iterable[A]) -> list[Job[T]]:
        """Store a job for each single argument."""
        return self.enqueue_many(zip(arguments))

    async def amap(self: TakesOne[A, T], arguments: Iterable[A]) -> list[Job[T]]:
        return await self.aenqueue_many(zip(arguments))

    def _encoded(self, calls: Iterable[Sequence[Any] | Call[R]]) -> Iterator[tuple[Placement, bytes]]:
        encode = self.signature.encode if self._mode is Mode.EXACT else self._convert_and_encode
        placement, carried = self._placement, self._carried
        for call in calls:
            if isinstance(call, (tuple, list)):
                yield placement, encode(call, _NO_KEYWORDS, carried)
            elif isinstance(call, Call):
                if call.client is not self._client:
                    raise InvalidArguments(f"{call!r} was prepared for another app. Enqueue it there.")
                yield call.placement, call.body
            else:
                raise InvalidArguments(
                    f"enqueue_many takes tuples of arguments or prepared calls, not {type(call).__name__}. "
                    "For one argument a job, use map()."
                )

    def _convert_and_encode(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options = None
    ) -> bytes:
        return self.signature.encode(*self.signature.conform(args, kwargs, self._mode), options)


class _Defined(Enqueuer[P, R]):
    def __init__(self, client: Client, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())  # type: ignore[arg-type]
        super().__init__(client, definition.signature, definition.placement)
        self.definition = definition


class Task(_Defined[P, R]):
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here and now."""
        token = current.set(CurrentJob(0, self._placement.line))
        try:
            return self.definition.function(*args, **kwargs)  # type: ignore[no-any-return]
        finally:
            current.reset(token)


class AsyncTask(_Defined[P, R]):
    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here and now."""
        token = current.set(CurrentJob(0, self._placement.line))
        try:
            return await self.definition.function(*args, **kwargs)  # type: ignore[no-any-return]
        finally:
            current.reset(token)
