"""A client for the HTTP API, with the same method names as the library.

Each call also has an asyncio form, whose name starts with `a`. Values travel as JSON.
"""

from treadle.web.client.client import Client
from treadle.web.client.jobs import RemoteJob
from treadle.web.schemas import NewJob, NewSchedule

__all__ = ["Client", "NewJob", "NewSchedule", "RemoteJob"]
