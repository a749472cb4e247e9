"""What a job gets from the jobs before it in a workflow."""

from contextlib import suppress
from itertools import chain

import msgspec
from msgspec import Raw, msgpack

from treadle.client.awaits import outcome_step
from treadle.client.causes import error_of, read_causes
from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.inserts import insert, together
from treadle.client.reads import map_jobs
from treadle.codec.results import Encoded, encoded_value
from treadle.codec.values import PLAIN, Codec, pack
from treadle.engines.ops import Op
from treadle.engines.records import GATHER, Detail, Record, split_line
from treadle.model.errors import JobCancelled, JobFailed, JobNotFound, StoreUnavailable, UnstorableValue
from treadle.model.jobs import State
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.model.text import cut
from treadle.policy.retries import Retry
from treadle.tasks.children import CHECK_EVERY, return_job
from treadle.tasks.waits import Unarrived
from treadle.worker.execution.run import Input, Run
from treadle.worker.execution.verdicts import Unrunnable

# A gathered error keeps this many characters of its message and of its traceback, so that thousands of them fit.
_GATHERED_TEXT = 500
_LONGEST_PAUSE = 30

_decode_items = msgpack.Decoder(list[Raw]).decode


def read_input(client: Client, run: Run) -> Op[Input]:
    """Fetch the parents' results. They stay encoded, so a worker that lacks their classes can pass them on."""
    assert run.options
    kind, count = run.options["input"]
    parents = ((run.details and run.details.after) or [])[:count]
    results: dict[int, Raw] = {}
    others: dict[int, Record] = {}
    size, task = 0, ""

    def collect(record: Record) -> None:
        nonlocal size, task
        if not record.result:
            others[record.key] = record
            return
        results[record.key], task = encoded_value(record.result), split_line(record.line)[1]
        if (size := size + len(results[record.key])) > MAX_VALUE_BYTES:
            raise UnstorableValue("The gathered results are over the limit of 16 MiB together.")

    try:
        yield from map_jobs(client.engine, parents, collect, Detail.RESULT)
        for key in reversed(parents):  # If some have been retried, the newest is likely to end last.
            if key not in results:
                results[key] = yield from _in_place_of_result(client, run, key, others.get(key))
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


def _in_place_of_result(client: Client, run: Run, key: int, parent: Record | None) -> Op[Raw]:
    """Return the encoded error of a parent that has no result, if the run tolerates that. Raises JobNotFound if not."""
    if not (run.details and run.details.tolerant):
        raise JobNotFound(id_of(key))
    if parent and not parent.state.finished:
        with suppress(JobNotFound):
            yield from _sleep_until_end_of(client, run, parent)
        parent = None  # It has just been deleted.
    if parent is None:
        return Raw(PLAIN.encode(JobCancelled(f"Job {id_of(key)} was deleted.")))
    error = yield from lasting_error(client, run, parent)
    if isinstance(error, JobFailed):
        error = JobFailed(cut(str(error), _GATHERED_TEXT), error.traceback[-_GATHERED_TEXT:])
    return Raw(PLAIN.encode(error))


def _sleep_until_end_of(client: Client, run: Run, parent: Record) -> Op[None]:
    """Wait for a parent that has been retried. A job waits only once for another, so it now waits as for a child."""
    steps, name, use = run.open_steps(), id_of(parent.key, parent.details.alias), 1
    assert run.host and steps
    # The parent may have been retried before, and each of its ends needs a step of its own.
    while (yield from steps.saved(step := outcome_step(name, use, 1))):
        use += 1
    job = return_job(run.key, step, run.queue, parent.priority, parent.key)
    yield from insert(client.engine, together([job]))
    run.fall_asleep([Unarrived(step, run.host.now() + CHECK_EVERY)])


def lasting_error(client: Client, run: Run, parent: Record) -> Op[JobFailed | JobCancelled]:
    """Return the error of a parent that the run has waited for in spite of any failure.

    Raises Retry if that end does not stand. The parent, or the job that stopped it, may have been retried since. Or the
    run's own caller may have been cancelled, which is about to reach the run too.
    """
    causes = yield from read_causes(client.engine, parent)
    caller = run.details and run.details.caller
    if any(each.key == caller or each.state not in (State.FAILED, State.CANCELLED) for each in causes):
        # The store has usually caught up by the next attempt. If a person is to act first, that can take days.
        raise Retry(delay=min(run.history.attempts**2 / 10, _LONGEST_PAUSE))
    return error_of(causes)


def decode_input(client: Client, run: Run) -> object:
    assert run.input
    if run.task == GATHER:
        return Encoded(run.input.data)
    source = client.signature_for(run.input.task).codec
    return Codec([*run.definition.signature.codec.models, *source.models]).decode(run.input.data)
