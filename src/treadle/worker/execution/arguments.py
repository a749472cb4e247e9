"""Reads the arguments that a run's task is called with."""

from typing import Any

from treadle.client.client import Client
from treadle.codec.shapes import Mode
from treadle.codec.signature import Arguments, Signature
from treadle.engines.ops import Op
from treadle.model.errors import TreadleError
from treadle.policy.redaction import secrets_in
from treadle.tasks.task import UNCHECKED
from treadle.worker.execution.inputs import decode_input, read_input
from treadle.worker.execution.run import Run
from treadle.worker.execution.verdicts import CodeMismatch, Unrunnable

_ANY_TASK = Signature("a task")


def read_arguments(run: Run) -> Arguments | None:
    """Decode the job's body, and note its options in the run. None if it needs `read_with_input` as well."""
    if run.members:
        calls = list(map(read_arguments, run.members))
        _pool_secrets(run, run.members)
        return ([[_item_of(call) for call in calls if call]], {}) if all(calls) else None
    task = run.definition
    try:
        args, kwargs, options = task.signature.read(run.body)
        if options:
            run.options = options
            if "input" in options:
                task.signature.conform(args, kwargs or {}, Mode.PLAIN, skipped=1)
                return None
        arguments = task.signature.arguments(args, kwargs)
        if task.signature.redacted:  # They are noted now, since the task may change its arguments.
            run.secrets = secrets_in(*arguments, task.signature.redacted)
    except Exception as error:
        raise CodeMismatch if _was_checked(run.body) else Unrunnable from error
    return _as_batch_of_one(arguments) if task.batch else arguments


def read_with_input(client: Client, run: Run) -> Op[Arguments]:
    """The arguments of a workflow's job, of which the first comes from the jobs before it."""
    if run.members:
        items = []
        for member in run.members:
            items.append(_item_of(read_arguments(member) or (yield from read_with_input(client, member))))
        _pool_secrets(run, run.members)
        return [items], {}
    if run.input is None:
        run.input = yield from read_input(client, run)
    try:
        args, kwargs, _ = run.definition.signature.read(run.body)
        arguments = run.definition.signature.arguments([decode_input(client, run), *args], kwargs)
        run.secrets = secrets_in(*arguments, run.definition.signature.redacted)
    except Exception as error:
        raise Unrunnable from error
    return _as_batch_of_one(arguments) if run.definition.batch else arguments


def _pool_secrets(batch: Run, members: list[Run]) -> None:
    """Give each item the secrets of the whole batch, since an error of the batch is recorded with every item."""
    if batch.definition.signature.redacted:
        secrets = sorted({secret for member in members for secret in member.secrets}, key=len, reverse=True)
        for run in (batch, *members):
            run.secrets = secrets


def _was_checked(body: bytes) -> bool:
    """Whether the body is a sound call, made by a producer that knew the task's signature."""
    try:
        _, kwargs, options = _ANY_TASK.read(body)
    except TreadleError:
        return False
    return UNCHECKED not in (options or ()) and all(type(name) is str for name in kwargs or ())


def _as_batch_of_one(arguments: Arguments) -> Arguments:
    args, kwargs = arguments
    return [[args[0] if args else next(iter(kwargs.values()))]], {}


def _item_of(batch_of_one: Arguments) -> Any:
    return batch_of_one[0][0][0]
