"""The tasks that every worker has, with which workflows, child jobs and tags are built."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw

from treadle.client.awaits import describe_awaited
from treadle.client.client import Client
from treadle.client.inserts import insert, together
from treadle.client.reads import read_job
from treadle.client.room import making_room
from treadle.codec.results import Encoded, encoded_value
from treadle.codec.signature import Signature
from treadle.codec.values import PLAIN, pack
from treadle.engines import ops
from treadle.engines.ops import Op
from treadle.engines.records import (
    GATHER,
    RETURN,
    TAG_END,
    ConditionFailed,
    Detail,
    Placement,
    Record,
    SaveStep,
    line_of,
    split_line,
)
from treadle.model.errors import JobNotFound
from treadle.policy.backoff import DEFAULT_BACKOFF
from treadle.policy.retries import RetryPolicy
from treadle.tasks.children import ChildOutcome, return_job
from treadle.tasks.context import current, retry_during_outage
from treadle.tasks.registry import Definition
from treadle.tasks.tags import Tag
from treadle.tasks.waits import Unarrived
from treadle.worker.execution.inputs import lasting_error
from treadle.worker.execution.run import Run

_LOOKED = "\tlooked\tat the tag"


def _gather(results: Encoded | None = None) -> object:
    """Join the results of a workflow's jobs. Reading this job's input has done that already."""
    return results or []


def _return(step: str, priority: int) -> None:
    """Save the outcome of the job that this one has waited for as a step of their caller."""
    run, client = _running()
    ops.run(retry_during_outage(run, lambda: _deliver(client, run, step, priority)))


def _deliver(client: Client, run: Run, step: str, priority: int) -> Op[None]:
    assert run.details and run.details.after and run.details.caller
    key, caller = run.details.after[0], run.details.caller
    child = yield from read_job(client.engine, key, Detail.RESULT)
    if child and not child.state.finished:
        # The child has been retried, and a job waits only once for another. So a new return job takes over.
        with suppress(JobNotFound):  # Then the child or the caller has just been deleted.
            yield from insert(client.engine, together([return_job(caller, step, run.queue, priority, key)]))
            return
        child = None
    outcome = yield from _outcome_of(client, run, child, step)
    with suppress(ConditionFailed):  # Then the caller has completed, or is gone.
        yield from making_room(
            client.engine, client.engine.send_step, SaveStep(None, caller, step, pack(outcome))
        )


def _outcome_of(client: Client, run: Run, child: Record | None, step: str) -> Op[ChildOutcome]:
    if child is None:
        return ChildOutcome.of_missing_child(describe_awaited(step).name)
    task = split_line(child.line)[1]
    if child.result:
        return ChildOutcome(child.key, task, True, encoded_value(child.result))
    return ChildOutcome(
        child.key, task, False, Raw(PLAIN.encode((yield from lasting_error(client, run, child))))
    )


def _tag_end(tag: str) -> None:
    """Complete if the tag has no unfinished job. One may have been added since the store let this job go ahead."""
    run, client = _running()
    if not ops.run(retry_during_outage(run, Tag(client, tag).final_counts)):
        # A sleep for a step that is already there is over at once, and the store then holds the job back as before.
        assert run.host
        ops.run(run.host.save_step(run, _LOOKED, PLAIN.encode(None)))
        run.fall_asleep([Unarrived(_LOOKED, run.host.now() + 1)])


def _running() -> tuple[Run, Client]:
    run = current.get()
    assert isinstance(run, Run) and run.host
    return run, run.host.client


def _define(name: str, function: Callable[..., Any]) -> Definition:
    policy = RetryPolicy(3, DEFAULT_BACKOFF, Exception)
    return Definition(name, function, False, Signature(name), Placement(line_of("", name)), policy)


BUILT_INS = {
    task.name: task
    for task in (_define(GATHER, _gather), _define(RETURN, _return), _define(TAG_END, _tag_end))
}
