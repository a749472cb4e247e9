"""Tags and kept unique keys, over HTTP and through the client."""

import asyncio

import pytest

import treadle
from tests.support import drain
from treadle.web.client import NewJob


def present(counts):
    return {state: jobs for state, jobs in counts.items() if jobs}


def test_jobs_are_listed_and_changed_by_tag(app, http, client):
    tagged = client.enqueue(NewJob("add", [1], tags=["a", 42]))
    other = client.enqueue("add", 2)
    assert tagged.info().tags == ["42", "a"]
    assert [job.id for job in client.jobs(tag=42)] == [tagged.id]
    assert (client.cancel_jobs(tag="b"), client.cancel_jobs(tag=42)) == (0, 1)
    assert (client.retry_jobs("cancelled", tag="b"), client.retry_jobs("cancelled", tag="a")) == (0, 1)
    with pytest.raises(treadle.InvalidOption, match="`state` or `tag`"):
        client.delete_jobs()
    for body in ({}, {"tag": None}, {"tag": ""}, {"tag": "a", "state": None}):
        assert http.post("/api/v1/bulk/delete", json=body).status_code == 400
    assert http.get("/api/v1/search?tag=").status_code == 400
    assert http.post("/api/v1/bulk/delete", json={"tag": "a"}).json() == {"changed": 1}
    assert [job.id for job in app.jobs()] == [other.id]


@pytest.mark.parametrize("name", ["crawl:7", "a/counts", "..", "ü %2F?", 42])
def test_a_tag_is_counted_awaited_followed_retried_and_cancelled(app, client, name):
    tag = client.tag(name)
    assert present(tag.wait(0)) == {}
    client.enqueue_many([NewJob("add", [1], tags=[name]), NewJob("fail", ["no"], tags=[name])])
    report = tag.then("echo", "report")
    assert (tag.counts(), report.info().state) == (app.tag(name).counts(), "waiting")
    with pytest.raises(treadle.ResultTimeout, match=r"unfinished jobs after 0\.01 s: 2"):
        tag.wait(0.01)
    with app.worker():
        assert present(asyncio.run(tag.await_(15))) == {"completed": 1, "failed": 1}
        assert report.result(15) == "report"
    assert (tag.cancel(), tag.retry_failed(), tag.retry_failed(), tag.cancel()) == (0, 1, 0, 1)


def test_the_routes_of_a_tag_say_what_they_did_not_do(http, client):
    client.enqueue(NewJob("add", [1], tags=["t"]))
    assert [http.get(f"/api/v1/tags/{name}/wait").status_code for name in ("t", "unused")] == [202, 200]
    assert "no failed jobs" in http.post("/api/v1/tags/t/retry-failed").headers["treadle-reason"]
    with pytest.raises(treadle.InvalidOption, match="wait for itself"):
        client.tag("t").then(NewJob("echo", tags=["t"]))
    with pytest.raises(treadle.UnknownTask):
        client.tag("t").then("ecko")


def test_a_completed_job_keeps_its_unique_key(app, client):
    request = NewJob("add", [1], unique=True, unique_for=3600)
    first = client.enqueue(request)
    drain(app)
    again = client.enqueue(request)
    assert (again.id, again.created, again.result(0)) == (first.id, False, 2)
    with pytest.raises(treadle.InvalidOption, match="needs unique="):
        client.enqueue(NewJob("add", [1], unique_for=1))
