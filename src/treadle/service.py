"""The public names of the Service, whose code is in `treadle.compat`."""

from treadle.compat.service import Service
from treadle.compat.shapes import TaskStatus
from treadle.compat.task import Task

__all__ = ["Service", "Task", "TaskStatus"]
