"""Failures, lanes, limits and holdups, through the HTTP client."""

from datetime import timedelta

import pytest

import treadle
from tests.support import drain
from treadle import Limit, Override


def test_failures_are_grouped_retried_and_deleted(app, client):
    app.task_named("fail").map("abc")
    drain(app)
    (group,) = client.failures()
    assert (group.id, group.count, group.place) == (app.failures()[0].id, 3, app.failures()[0].place)
    assert [job.args for job in client.failure(group.id).jobs(2)] == [
        job.args for job in app.failure(group.id).jobs(2)
    ]
    assert group.retry() == 3
    drain(app)
    assert (group.delete(), client.failures("fail")) == (3, [])
    with pytest.raises(treadle.FailureGroupNotFound):
        group.retry()


def test_a_lane_is_paused_and_its_job_says_so(app, client):
    lane = client.lane("tenant/7 ?")
    job = client.job(app.task_named("add").using(lane=lane.name).enqueue(1).id)
    lane.pause(timedelta(minutes=1))
    assert client.lanes() == [lane.info()] == app.lanes()
    assert (job.holdup().kind, job.holdup().until) == ("lane_paused", lane.info().paused_until)
    lane.resume()
    drain(app)
    assert job.holdup() is None


def test_limits_are_overridden(app, client):
    client.limits.set("add", Limit(rate=(5, 0.5)), lane=7)
    client.limits.set("add", Limit(running=2))
    assert client.limits.list() == app.limits.list()
    assert [each.limit.starts_and_period() for each in app.limits.list()] == [(None, None), (5, 0.5)]
    assert [client.limits.clear("add", lane=7) for _ in range(2)] == [True, False]
    assert client.limits.list() == [Override("add", None, Limit(running=2))]
    with pytest.raises(treadle.InvalidOption, match="Did you mean"):
        client.limits.set("addd", Limit(running=1))
