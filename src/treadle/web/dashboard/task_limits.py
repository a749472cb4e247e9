"""The limits on tasks, in words. They are declared in code, so only workers can tell of them."""

from msgspec import json

from treadle.app import App
from treadle.engines.ops import run
from treadle.model.workers import Profile


def limits_by_task(app: App) -> dict[str, str]:
    """Where live workers disagree, as during a deploy, the newest is believed."""
    live = [
        each.profile for each in run(app.client.engine.sessions()) if each.lease_left >= 0 and each.profile
    ]
    profiles = sorted((json.decode(each, type=Profile) for each in live), key=lambda each: each.started)
    return {task: profile.limits.get(task, "") for profile in profiles for task in profile.tasks}
