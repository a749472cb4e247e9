"""Threads with bounded queues of plain objects, for work that needs no store."""

from treadle.model.errors import QueueFull, WrongStatus
from treadle.threads.pool import Cluster, Scheduler, Worker
from treadle.threads.schedulers import by_key, least_loaded
from treadle.threads.station import Status

__all__ = ["Cluster", "QueueFull", "Scheduler", "Status", "Worker", "WrongStatus", "by_key", "least_loaded"]
