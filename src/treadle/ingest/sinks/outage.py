"""What a sink does when its destination is away."""

import logging

from treadle.policy.backoff import exponential
from treadle.policy.retries import Retry
from treadle.tasks.context import current

log = logging.getLogger("treadle")

_BACKOFF = exponential(1, cap=30)


def postponed(destination: str, error: Exception) -> Retry:
    """The error to raise while a destination is away. It puts the whole batch back, and spends no retry."""
    job = current.get(None)
    retry = Retry(f"Cannot write to {destination}: {error}", delay=_BACKOFF(job.attempt if job else 1))
    log.warning("%s. The items wait.", retry)
    return retry
