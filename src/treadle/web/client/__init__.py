"""A client for the HTTP API. Each method has an `a` twin for asyncio. Values travel as JSON."""

from treadle.web.client.client import Client
from treadle.web.schemas import Enqueued, NewJob

__all__ = ["Client", "Enqueued", "NewJob"]
