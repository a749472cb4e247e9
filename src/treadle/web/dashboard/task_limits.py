"""The limits on tasks, in words. They are declared in code, so only workers can tell of them."""

from treadle.app import App
from treadle.client.profiles import read_profiles
from treadle.engines.ops import run


def limits_by_task(app: App) -> dict[str, str]:
    """Where live workers disagree, as during a deploy, the newest is believed."""
    profiles = run(read_profiles(app.client.engine))
    return {task: profile.limits.get(task, "") for profile in profiles for task in profile.tasks}
