"""What a worker and its isolated child say to each other, as length-prefixed MessagePack over two pipes."""

from typing import IO

from msgspec import Struct, msgpack

from treadle.engines.records import Details
from treadle.model.fleet import LogLine
from treadle.model.jobs import Progress
from treadle.policy.retries import Verdict
from treadle.worker.execution.rates import CountedStart
from treadle.worker.execution.run import Input


class Load(Struct, tag=True):
    """Import `modules`, and get ready to run `task` on the worker's store. A redis-py client has no `url`."""

    path: list[str]
    modules: list[str]
    task: str
    log_level: int
    url: str | None
    namespace: str


class Loaded(Struct, tag=True):
    error: str | None = None


class Start(Struct, tag=True):
    """Make an attempt, and answer with `Finished`. Monotonic times mean the same in every process of a machine."""

    key: int
    line: str
    body: bytes
    created: int
    details: Details | None
    session: str
    clock_offset: float
    input: Input | None
    deadline: float
    counted_start: CountedStart | None


class Finished(Struct, tag=True):
    """The attempt's result, or else the verdict on what it raised."""

    result: bytes | None
    verdict: Verdict | None
    counted_start: CountedStart | None


class CallHooks(Struct, tag=True):
    """Call the failure hooks with the error of the last attempt, and answer with `HooksCalled`."""

    details: Details
    priority: int


class HooksCalled(Struct, tag=True):
    pass


class Progressed(Struct, tag=True):
    progress: Progress


class Logged(Struct, tag=True):
    """`shown` says that a handler in the child has had the line."""

    line: LogLine
    level: int
    shown: bool


class Waiting(Struct, tag=True):
    """The job has begun to wait for another job's result, or has stopped."""

    begun: bool


class StepCall(Struct, tag=True):
    """Save a step, or with no `value` load steps as `Host.load_steps` does. The worker answers with `StepReply`."""

    name: str | None
    value: bytes | None = None


class StepReply(Struct, tag=True):
    steps: dict[str, bytes | None] = {}
    error: str | None = None


Message = (
    Load
    | Loaded
    | Start
    | Finished
    | CallHooks
    | HooksCalled
    | Progressed
    | Logged
    | Waiting
    | StepCall
    | StepReply
)
_decode = msgpack.Decoder(Message).decode


def send(pipe: IO[bytes], message: Message) -> None:
    data = msgpack.encode(message)
    pipe.write(len(data).to_bytes(4) + data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Message:
    """Raises EOFError once the other side has gone."""
    size = int.from_bytes(pipe.read(4))
    data = pipe.read(size)
    if not size or len(data) < size:
        raise EOFError
    message: Message = _decode(data)
    return message
