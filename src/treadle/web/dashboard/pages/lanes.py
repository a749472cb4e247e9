"""The page of lanes and overridden limits, and the actions that pause a lane or override a limit."""

from typing import Literal

from treadle.app import App
from treadle.client.lanes import list_lanes
from treadle.engines.ops import run
from treadle.model.errors import InvalidOption
from treadle.policy.throttling import Limit
from treadle.web.dashboard import wording
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.dashboard.wording import named
from treadle.web.schemas import Count, Name, Seconds

routes = Views()


@routes.page("/lanes")
def lanes(app: App, offset: Count = 0, overrides_from: Count = 0) -> View:
    """Paused lanes come first, so that none is forgotten on a later page."""
    return {
        "lanes": sorted(run(list_lanes(app.client)), key=lambda lane: not lane.paused),
        "offset": offset,
        "overrides": app.limits.list(),
        "overrides_from": overrides_from,
        "limit_names": sorted({task for queue in app.queues() for task in queue.tasks}),
    }


@routes.action("/lanes/change")
def change_lane(
    app: App, verb: Literal["pause", "resume"], lane: Name, seconds: Seconds | None = None
) -> Done:
    if verb == "resume":
        if not app.lane(lane).info().paused:
            return unchanged("It was not paused.")
        app.lane(lane).resume()
        return Done(f"Resumed {named('lane', lane)}.")
    app.lane(lane).pause(seconds)
    length = f" for at least {wording.duration(seconds)}" if seconds else ""
    return Done(f"Paused {named('lane', lane)}{length}. Its running jobs will finish.")


@routes.action("/limits/change")
def change_limit(
    app: App,
    verb: Literal["override", "clear"],
    name: Name,
    lane: str | None = None,
    running: int | None = None,
    rate: str | None = None,
) -> Done:
    subject = f"the limit of {wording.exact(name)}" + (f" for {named('lane', lane)}" if lane else "")
    if verb == "clear":
        was_set = app.limits.clear(name, lane=lane or None)
        return Done(f"Cleared the override of {subject}.") if was_set else unchanged("It was not overridden.")
    if running is None and not rate:
        raise InvalidOption("Give a number of running jobs, a rate, or both.")
    limit = Limit(running=running, rate=rate or None)
    app.limits.set(name, limit, lane=lane or None)
    return Done(f"Set {subject} to {limit}.")
