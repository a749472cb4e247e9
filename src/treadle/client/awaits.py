"""Names the steps that reach a job from outside: its signals, and the outcomes of its children.

A name starts with a tab, which no step of a user's does. These names are stored, so they must not change.
"""

from treadle.model.jobs import Awaited


def signal_step(name: str, number: int) -> str:
    """Name the step that holds a job's nth signal of this name, counted from 1."""
    return f"\tsignal\t{name}\t{number}"


def outcome_step(name: str, use: int, turn: int) -> str:
    """Name the step that holds the outcome of one `call`."""
    return f"\tchild\t{name}\t{use}\t{turn}"


def describe_awaited(step: str) -> Awaited:
    _, kind, name, *_ = step.split("\t")
    return Awaited("signal" if kind == "signal" else "child", name)
