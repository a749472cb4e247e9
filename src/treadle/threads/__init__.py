"""Threads with bounded queues of plain objects, for work that needs no store."""

from treadle.model.errors import QueueFull, WrongStatus
from treadle.threads.consumer import Status
from treadle.threads.pool import Cluster, Scheduler, Worker
from treadle.threads.schedulers import by_key, least_loaded

__all__ = ["Cluster", "QueueFull", "Scheduler", "Status", "Worker", "WrongStatus", "by_key", "least_loaded"]
