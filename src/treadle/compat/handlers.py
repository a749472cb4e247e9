"""The handlers that every Service starts with."""

import functools
import operator
import time
from typing import Any

from treadle.compat.task import RunningTask
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.policy.retries import Fail

_OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_MAX_PRODUCT_BITS = 2**16  # Multiplying huge numbers would hold the GIL for a long time.


def default(data: Any, task: RunningTask) -> Any:
    """Return the data unchanged."""
    return data


def echo(data: Any, task: RunningTask) -> dict[str, Any]:
    """Return the data, with the task's id and when and where it ran."""
    return {
        "original_data": data,
        "task_id": task.id,
        "processed_at": time.time(),
        "worker_id": task.worker_id,
    }


def delay(data: Any, task: RunningTask) -> dict[str, Any]:
    """Wait for `data["delay"]` seconds, or for one second if that is not given."""
    seconds = data.get("delay", 1) if isinstance(data, dict) else 1
    try:
        end = time.monotonic() + limits.seconds("delay", seconds)
    except InvalidOption as error:
        raise Fail(str(error)) from None
    while (left := end - time.monotonic()) > 0:
        task.job.raise_if_cancelled()
        time.sleep(min(left, 0.05))
    return {"delayed_for": seconds, "original_data": data}


def math(data: Any, task: RunningTask) -> dict[str, Any]:
    """Apply `data["operation"]` to `data["values"]`, from left to right.

    As in decentral-service, bad input does not fail the task: its result is `{"error": cause}`.
    """
    fields = data if isinstance(data, dict) else {}
    operation, values = fields.get("operation"), fields.get("values", ())
    if not isinstance(operation, str) or operation not in _OPERATIONS:
        return {"error": f"operation must be one of {', '.join(_OPERATIONS)}"}
    are_numbers = isinstance(values, list | tuple) and {int, float}.issuperset(map(type, values))
    if not are_numbers or len(values) < 2:
        return {"error": "values must be a list of two or more numbers"}
    if operation == "multiply" and sum(v.bit_length() for v in values if type(v) is int) > _MAX_PRODUCT_BITS:
        return {"error": "the product is too large"}
    try:
        result = functools.reduce(_OPERATIONS[operation], values)
    except ArithmeticError as error:
        return {"error": str(error)}
    return {"operation": operation, "values": values, "result": result}


BUILT_IN = {"default": default, "echo": echo, "delay": delay, "math": math}
