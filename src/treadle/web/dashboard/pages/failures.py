"""The pages of failed jobs grouped by cause, and the action that retries or deletes a group."""

from datetime import datetime
from typing import Literal

from treadle.app import App
from treadle.client.actions import PAST_TENSE
from treadle.client.client import MAX_PAGE
from treadle.engines.ops import run
from treadle.model.errors import FailureGroupNotFound
from treadle.model.text import counted
from treadle.web.dashboard.paging import PAGE_SIZE
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.schemas import Count, Name

routes = Views()


@routes.page("/failures")
def failures(app: App, offset: Count = 0) -> View:
    return {"groups": app.failures(limit=MAX_PAGE), "offset": offset}


@routes.page("/failure")
def failure(app: App, id: Name, offset: Count = 0) -> View:
    group = app.failure(id)
    return {"group": group, "jobs": run(group.read(PAGE_SIZE, offset, with_args=False)), "offset": offset}


@routes.action("/failures/change")
def change_failure(app: App, verb: Literal["retry", "delete"], id: Name, cutoff: datetime) -> Done:
    """Retry or delete a group. It leaves the jobs that have failed after `cutoff`, which the page did not count."""
    try:
        changed = run(app.failure(id).change(verb, cutoff))
    except FailureGroupNotFound:
        return unchanged("Its jobs have been retried or deleted since it was shown.", "/failures")
    if not changed:
        return unchanged("They wait for a job that has failed. Retry that job, and they come back with it.")
    return Done(f"{PAST_TENSE[verb]} {counted(changed, 'job')}.", "/failures")
