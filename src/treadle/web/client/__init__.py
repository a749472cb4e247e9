"""A client for the HTTP API, with the library's names. Each call has an `a` twin. Values travel as JSON."""

from treadle.web.client.client import Client
from treadle.web.client.jobs import RemoteJob
from treadle.web.schemas import NewJob, NewSchedule

__all__ = ["Client", "NewJob", "NewSchedule", "RemoteJob"]
