"""A tag's page, and the action that cancels its unfinished jobs or retries its failed ones."""

from typing import Literal

from treadle.app import App
from treadle.client.changes import cutoff_now
from treadle.client.client import make_query
from treadle.engines.ops import run
from treadle.model.jobs import FINISHED, UNFINISHED, Progress, State
from treadle.model.text import counted
from treadle.web.dashboard.pages.jobs import change_all
from treadle.web.dashboard.views import Done, View, Views
from treadle.web.schemas import Name

routes = Views()

_NEWEST = 10


@routes.page("/tag")
def tag(app: App, name: Name) -> View:
    cutoff, counts = run(cutoff_now(app.client)), app.tag(name).counts()
    newest = run(app.client.page(make_query(None, None, None, tag=name), 0, _NEWEST, with_args=False))
    progress = Progress(sum(counts[state] for state in FINISHED), sum(counts.values()))
    return {"tag": name, "counts": counts, "progress": progress, "newest": newest, "cutoff": cutoff}


@routes.action("/tag/change")
def change_tag(app: App, verb: Literal["cancel", "retry"], tag: Name, cutoff: str | None = None) -> Done:
    """Cancel or retry a tag's jobs. Unlike `Tag.cancel`, this leaves those that came after the page's `cutoff`."""
    query = make_query(UNFINISHED if verb == "cancel" else State.FAILED, None, None, tag=tag)
    done = change_all(app, verb, query, cutoff)
    if verb == "cancel" and done.changed and (left := run(app.client.page(query, 0, 0)).total):
        return Done(f"{done.message} Left {counted(left, 'job')} that came after the page had counted.")
    return done
