"""The all-in-one Service: store, workers and HTTP in one process."""

from treadle.service.service import Service
from treadle.service.task import Task
from treadle.web.simple.shapes import TaskStatus

__all__ = ["Service", "Task", "TaskStatus"]
