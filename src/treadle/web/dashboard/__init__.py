"""The dashboard: pages rendered on the server, which a little JavaScript keeps up to date."""

from treadle.web.dashboard import assets
from treadle.web.dashboard.pages import (
    failures,
    jobs,
    lanes,
    overview,
    queues,
    schedules,
    shared_state,
    streams,
    tags,
    workers,
)

GROUPS = [
    each.routes
    for each in (
        overview,
        jobs,
        failures,
        tags,
        queues,
        lanes,
        workers,
        schedules,
        streams,
        shared_state,
        assets,
    )
]
