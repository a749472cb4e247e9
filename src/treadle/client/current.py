"""The job that is running in this context. It is kept this low because waiting for a result looks at it."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.tasks.context import CurrentJob

current: "ContextVar[CurrentJob]" = ContextVar("treadle.current_job")
