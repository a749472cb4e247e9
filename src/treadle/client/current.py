"""The job that is running in this context. It is defined below `tasks/`, since waiting for a result looks at it."""

from contextvars import ContextVar
from typing import Any

current: ContextVar[Any] = ContextVar("treadle.current_job")
