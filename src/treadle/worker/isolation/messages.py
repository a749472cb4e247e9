"""What a worker and its isolated child say to each other, as length-prefixed MessagePack over two pipes."""

from functools import reduce
from operator import or_
from typing import IO

from msgspec import Struct, msgpack

from treadle.engines.records import Details
from treadle.model.fleet import LogLine
from treadle.model.jobs import Progress
from treadle.policy.retries import Verdict
from treadle.worker.execution.rates import CountedStart
from treadle.worker.execution.run import Input


class Message(Struct, tag=True):
    """The base of every message. Each is encoded with the name of its class."""


class Load(Message):
    """Asks the child to import `modules` and get ready to run `task`. The child answers with `Loaded`.

    `url` and `namespace` name the worker's store. `url` is None if the worker's app was given a redis-py client.
    `echo_prints` says whether the child shows what jobs print, as well as sending it. It is None if it sends nothing.
    """

    path: list[str]
    modules: list[str]
    task: str
    log_level: int
    url: str | None
    namespace: str
    echo_prints: bool | None


class Loaded(Message):
    """The answer to `Load`. `error` says why the task could not be loaded.

    `code_has_changed` means that importing a module raised, although the worker itself has imported it.
    """

    error: str | None = None
    code_has_changed: bool = False


class Start(Message):
    """Asks the child to make an attempt, and to answer with `Finished`.

    `deadline` is a monotonic time, which means the same in every process of a machine.
    """

    key: int
    line: str
    body: bytes
    created: int
    details: Details | None
    session: str
    worker_id: str
    clock_offset: float
    input: Input | None
    deadline: float
    counted_start: CountedStart | None


class Finished(Message):
    """The attempt's result, or else the verdict on what it raised."""

    result: bytes | None
    verdict: Verdict | None
    counted_start: CountedStart | None


class CallHooks(Message):
    """Asks the child to call the failure hooks with the last attempt's error, and to answer with `HooksCalled`."""

    details: Details
    priority: int


class HooksCalled(Message):
    """The answer to `CallHooks`."""


class Progressed(Message):
    """The job has reported its progress."""

    progress: Progress


class Emitted(Message):
    """The job has emitted a chunk of output."""

    chunk: bytes


class Logged(Message):
    """The job has logged a line. `shown` is true if a logging handler in the child has already had it."""

    line: LogLine
    level: int
    shown: bool


class Printed(Message):
    """The job has written to "stdout" or "stderr". `text` is UTF-8 that may have lone surrogates."""

    stream: str
    text: bytes


class Waiting(Message):
    """The job has begun to wait for another job's result, or has stopped waiting."""

    begun: bool


class StepCall(Message):
    """Asks the worker to save a step, or to load steps if there is no `value`. It answers with `StepReply`."""

    name: str | None
    value: bytes | None = None


class StepReply(Message):
    """The steps that were loaded, as `Host.load_steps` gives them, or the reason why the call failed."""

    steps: dict[str, bytes | None] = {}
    error: str | None = None


_decode = msgpack.Decoder(reduce(or_, Message.__subclasses__())).decode


def send(pipe: IO[bytes], message: Message) -> None:
    data = msgpack.encode(message)
    pipe.write(len(data).to_bytes(4) + data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Message:
    """Wait for the next message, and return it. Raises EOFError once the other side has gone."""
    size = int.from_bytes(pipe.read(4))
    data = pipe.read(size)
    if not size or len(data) < size:
        raise EOFError
    message: Message = _decode(data)
    return message
