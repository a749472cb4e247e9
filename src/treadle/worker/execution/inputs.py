"""What a workflow's job gets from the jobs before it, and the built-in task that joins their results."""

from itertools import chain

import msgspec
from msgspec import Raw, msgpack

from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.reads import map_jobs
from treadle.codec.results import Encoded
from treadle.codec.signature import Signature
from treadle.codec.values import Codec, pack
from treadle.engines.ops import Op
from treadle.engines.records import GATHER, Detail, Placement, Record, line_of, split_line
from treadle.model.errors import JobNotFound, StoreUnavailable, UnstorableValue
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.policy.backoff import DEFAULT_BACKOFF
from treadle.policy.retries import Retry, RetryPolicy
from treadle.tasks.registry import Definition
from treadle.worker.execution.run import Input, Run
from treadle.worker.execution.verdicts import Unrunnable

_decode_success = msgpack.Decoder(tuple[float, float, str, Raw]).decode
_decode_items = msgpack.Decoder(list[Raw]).decode


def _gather(results: Encoded | None = None) -> object:
    return results or []


GATHER_TASK = Definition(
    GATHER,
    _gather,
    False,
    Signature(GATHER),
    Placement(line_of("", GATHER)),
    RetryPolicy(3, DEFAULT_BACKOFF, Exception),
)


def read_input(client: Client, run: Run) -> Op[Input]:
    """Fetch the parents' results. They stay encoded, so a worker that lacks their classes can pass them on."""
    assert run.options
    kind, count = run.options["input"]
    parents = ((run.details and run.details.after) or [])[:count]
    results: dict[int, Raw] = {}
    size, task = 0, ""

    def collect(record: Record) -> None:
        nonlocal size, task
        if record.result:
            results[record.key], task = _decode_success(record.result)[3], split_line(record.line)[1]
            if (size := size + len(results[record.key])) > MAX_VALUE_BYTES:
                raise UnstorableValue("The gathered results are over the limit of 16 MiB together.")

    try:
        yield from map_jobs(client.engine, parents, collect, Detail.RESULT)
        if missing := [key for key in parents if key not in results]:
            raise JobNotFound(id_of(missing[0]))
        values = [results[key] for key in parents]
        if kind == "one":
            return Input(bytes(values[0]), task)
        return Input(
            pack(values if kind == "list" else list(chain.from_iterable(map(_decode_items, values)))), GATHER
        )
    except StoreUnavailable as outage:
        raise Retry(delay=1) from outage
    except (msgspec.DecodeError, UnstorableValue, JobNotFound) as error:
        raise Unrunnable from error


def decode_input(client: Client, run: Run) -> object:
    assert run.input
    if run.definition is GATHER_TASK:
        return Encoded(run.input.data)
    source = client.signature_for(run.input.task).codec
    return Codec([*run.definition.signature.codec.models, *source.models]).decode(run.input.data)
