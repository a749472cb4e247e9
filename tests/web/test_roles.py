"""A reader can see everything and change nothing, and each change is logged with who made it."""

import enum
import logging
import re
from contextlib import closing
from urllib.parse import quote

import apsw
import httpx2
import pytest
from msgspec import structs

import treadle
from tests.dashboard.everything import everything
from tests.support import drain
from tests.web.test_access import JOB, PAGE, TOKEN, bearer, own_origin
from treadle.compat.routes.tasks import FullSite
from treadle.web.application import route_groups

READ_TOKEN = "only-looking"
ENDPOINTS = [each for group in route_groups(FullSite.extra_routes) for each in group.endpoints]
CHANGES = [
    (each.method, re.sub(r"{.*?}", "1", each.path))
    for each in ENDPOINTS
    if each.method != "GET" and each.path not in ("/login", "/logout")
]


@pytest.fixture
def audit(caplog):
    """Gives the records that have been logged so far."""
    caplog.set_level(logging.INFO, "treadle.audit")
    return lambda: [each for each in caplog.records if each.name == "treadle.audit"]


@pytest.fixture(params=["token", "session", "auth"])
def reader(request, serve):
    if request.param == "auth":
        http = serve(auth=lambda request: "read")
    else:
        http = serve(token=TOKEN, read_token=READ_TOKEN)
        if request.param == "token":
            http.headers.update(bearer(READ_TOKEN))
        else:
            http.get("/", params={"token": READ_TOKEN})
    http.headers.update(own_origin(http))
    return http


def test_a_reader_is_refused_every_change(reader, audit):
    assert reader.get("/api/v1/queues").status_code == 200
    requests = [*CHANGES, ("PATCH", "/a-route-of-the-future")]
    for method, path in requests:
        response = reader.request(method, path)
        assert (response.status_code, "read-only" in response.text) == (403, True), (method, path)
    assert [(each.audit["method"], each.audit["path"]) for each in audit()] == requests


def test_every_change_is_logged(serve, audit):
    http = serve(auth=lambda request: (True, "ada"))
    statuses = [http.request(*each, headers=own_origin(http)).status_code for each in CHANGES]
    logged = [(each.audit["user"], each.audit["path"], each.audit["status"]) for each in audit()]
    assert logged == [("ada", path, status) for (_, path), status in zip(CHANGES, statuses, strict=True)]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_no_get_changes_the_store(app, url, serve):
    """One of everything has the same name, so each route finds something that it could change."""
    echo, http = app.task_named("echo"), serve(auth=lambda request: "read")
    app.stream(into=echo, name="1", queue="idle")(lambda: iter(()))
    echo.using(id="1", queue="1", tags=["1"]).enqueue()
    drain(app, id="1", queues=["1"])
    echo.enqueue()
    app.store.set("1", 1)
    app.priority_queue("1").push("1")
    app.pipe("1", states=["1"]).add("1", "1", "1")
    app.schedules.add("1", echo.prepare(), every=86_400)

    with closing(apsw.Connection(url.removeprefix("sqlite:///"))) as database:
        before = database.pragma("data_version")
        for endpoint in ENDPOINTS:
            # The stream of events never ends, and it registers its listener in the store.
            if endpoint.method == "GET" and endpoint.path != "/api/v1/events":
                fields = structs.fields(endpoint.fields.kind) if endpoint.fields else ()
                query = {field.encode_name: "1" for field in fields if field.required}
                response = http.get(re.sub(r"{.*?}", "1", endpoint.path), params=query)
                assert response.status_code in (200, 404, 409), (endpoint.path, response.text)
                assert database.pragma("data_version") == before, endpoint.path
        echo.enqueue()
        assert database.pragma("data_version") != before


def test_a_reader_sees_every_page_with_no_buttons(app, serve):
    http = serve(auth=lambda request: "read")
    with everything(app) as paths:
        for path in paths:
            page = http.get(path).raise_for_status().text
            content = re.sub(
                r'(?s)<form class="filters".*?</form>', "", page.split("<main")[1].split("</main")[0]
            )
            assert "Read-only access" in page
            assert not re.search("<button|<form|<input|Actions|Send a signal", content), path


class Role(enum.Enum):
    READ = "read"


def test_what_auth_returns_decides_the_role(serve):
    verdicts = [
        *((each, [200, 200]) for each in (True, 1, object(), {"user": "ada"}, (True, "ada"), (True, None))),
        *((each, [200, 403]) for each in ("read", ("read", "gus"))),
        *((each, [403, 403]) for each in (False, None, "", (False, "eve"), ("admin", "eve"), ("read",))),
        *((each, [403, 403]) for each in ("Read", "readonly", b"read", ["read"], {"read"}, Role.READ)),
    ]
    http = serve(auth=lambda request: verdicts[int(request.headers["x-case"])][0])
    for case, (verdict, statuses) in enumerate(verdicts):
        http.headers["x-case"] = str(case)
        answers = [http.get("/api/v1/queues"), http.post("/api/v1/jobs", json=JOB)]
        assert [each.status_code for each in answers] == statuses, verdict


def test_someone_who_is_refused_gets_a_page_that_reveals_nothing(app, serve):
    http = serve(auth=lambda request: False)
    for path, status in [("/jobs", 403), ("/login", 404)]:
        response = http.get(path, headers=PAGE)
        assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html")
        assert app.namespace not in response.text


def test_a_session_keeps_the_role_of_its_token(serve):
    def statuses(http, cookie):
        answers = [
            http.request(each, "/storage/k", headers=cookie, json={"value": 1}) for each in ("PUT", "GET")
        ]
        return [each.status_code for each in answers]

    def log_in(token):
        response = http.post("/login", data={"token": token}, headers=own_origin(http))
        return {"cookie": response.headers["set-cookie"].partition(";")[0]}

    http = serve(token=TOKEN, read_token=READ_TOKEN)
    assert http.get("/login").status_code == 200
    full = log_in(TOKEN)
    assert statuses(http, full) == [200, 200]
    read = log_in(READ_TOKEN)
    assert (statuses(http, read), statuses(http, full)) == ([403, 200], [401, 401])
    for other in (serve(token=TOKEN), serve(token=TOKEN, read_token="another")):
        assert statuses(other, read) == [401, 401]
    http.post("/logout", headers=own_origin(http))
    assert statuses(http, read) == [401, 401]


def test_a_service_with_a_read_token_asks_everyone_for_a_token(monkeypatch):
    monkeypatch.setenv("TREADLE_READ_TOKEN", "overridden")
    with treadle.Service(port=0, read_token=READ_TOKEN) as service:
        callers = ({}, bearer("overridden"), bearer(READ_TOKEN), bearer(service.token))
        url = f"{service.api_server.url}/storage/flush"
        statuses = [httpx2.post(url, headers=each, trust_env=False).status_code for each in callers]
    assert statuses == [401, 401, 403, 200]


def test_the_log_names_the_caller_and_the_target_and_has_no_secrets(serve, audit, monkeypatch):
    monkeypatch.setenv("TREADLE_READ_TOKEN", READ_TOKEN)
    http = serve(token=TOKEN)
    http.post("/login", data={"token": TOKEN}, headers=own_origin(http))
    http.headers.update(own_origin(http) | {"x-forwarded-for": "claimed, 192.0.2.7"})
    http.post("/api/v1/jobs", json={"task": "echo", "args": ["hunter2"], "headers": {"key": "hunter2"}})
    http.put("/storage/k", params={"token": TOKEN}, json={"value": {"name": "hunter2"}})
    http.post("/job/signal", data={"job": "j", "signal": "go", "value": '"hunter2"'})
    http.post("/queues/change", data={"verb": "pause", "queue": "mail"})
    http.post("/storage/flush", headers=bearer(READ_TOKEN))
    http.get("/api/v1/queues")
    who = "client='127.0.0.1' forwarded_for='192.0.2.7'"
    assert [each.getMessage() for each in audit()] == [
        f"POST '/api/v1/jobs' answered 200: role='full' {who} task='echo'",
        f"PUT '/storage/k' answered 200: role='full' {who} key='k'",
        f"POST '/job/signal' answered 200: role='full' {who} job='j' signal='go'",
        f"POST '/queues/change' answered 200: role='full' {who} verb='pause' queue='mail'",
        f"POST '/storage/flush' answered 403: role='read' {who}",
    ]
    assert not any(secret in str(vars(each)) for each in audit() for secret in ("hunter2", TOKEN, READ_TOKEN))


def test_a_name_cannot_forge_a_line_or_a_field_of_the_log(serve, audit):
    forged = "x' role='read\r\n\x1b[2J\u2028%s"
    http = serve(auth=lambda request: (True, forged))
    http.put(f"/storage/{quote(forged)}", json={"value": 1})
    (record,) = audit()
    assert record.getMessage().isprintable() and "user=\"x' role='read" in record.getMessage()
    assert record.audit["user"].isprintable() and record.audit["target"]["key"].isprintable()


def test_a_change_that_raises_is_logged(app, serve, audit, monkeypatch):
    monkeypatch.setattr(app.store, "aflush", None)
    assert serve().post("/storage/flush").status_code == 500
    assert [each.audit["status"] for each in audit()] == [500]
