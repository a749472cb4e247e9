"""The fleet, one worker's page, and commands to workers."""

from typing import Literal

from treadle.app import App
from treadle.client.fleet import current_instances, find_instance, given_id
from treadle.engines.ops import run
from treadle.model.errors import WorkerNotFound
from treadle.web.dashboard import wording
from treadle.web.dashboard.charts import Series, draw, sparkline
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.schemas import Count, Name

routes = Views()


Verb = Literal["restart", "stop", "scale", "unregister"]


@routes.page("/workers")
def workers(app: App, offset: Count = 0) -> View:
    instances = run(current_instances(app.client.engine.maps))
    listed = sorted(
        instances.items(), key=lambda item: (not item[1].status.live, item[1].group or "", item[1].id)
    )
    shared_ids = {given_id(each) for each in instances.values() if given_id(each) != each.id}
    return {
        "workers": listed,
        "shared_ids": shared_ids,
        "offset": offset,
        "sparkline": sparkline,
    }


@routes.page("/worker")
def worker(app: App, id: Name) -> View:
    """Show one worker. `id` may also be the id of one of its processes, which is what a job's page links to."""
    instances = run(current_instances(app.client.engine.maps))
    instance_id = find_instance(instances, id)
    info = instances.pop(instance_id)
    rates = Series("completed", "completed", [sample.rate for sample in info.history])
    times = [sample.time for sample in info.history]
    return {
        "worker": info,
        "instance_id": instance_id,
        "namesakes": [other for other in instances.values() if given_id(other) == given_id(info)],
        "chart": draw(times, [rates], wording.per_second),
        "lines": app.fleet.logs(given_id(info)),
    }


@routes.action("/workers/change")
def command_worker(
    app: App, verb: Verb, worker: str, processes: int | None = None, concurrency: int | None = None
) -> Done:
    """Send a command to a worker.

    The form names one instance of that worker, so the command cannot reach another that has since taken its id.
    """
    instances = run(current_instances(app.client.engine.maps))
    try:
        chosen = instances.pop(find_instance(instances, worker))
    except WorkerNotFound:
        return unchanged("That worker has stopped, or has been started again, since it was shown.")
    subject = wording.named("worker", chosen.id)
    match verb:
        case "restart":
            app.fleet.restart(worker, wait=False)  # The worker's page shows how it goes.
        case "stop":
            app.fleet.stop(worker)
            # A worker with no id of its own loses its page when it stops. One that shares its id would have its page
            # go on to show the other worker, as if nothing had stopped.
            if not chosen.registered or any(
                given_id(other) == given_id(chosen) for other in instances.values()
            ):
                return Done(f"Told {subject} to stop.", "/workers")
        case "scale":
            app.fleet.scale(worker, processes=processes, concurrency=concurrency)
        case "unregister":
            app.fleet.unregister(worker)
            return Done(f"Unregistered {subject}.", "/workers")
    return Done(f"Told {subject} to {verb}.")
