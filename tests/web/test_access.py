"""Closed by default. Every server here listens on loopback, whatever address it is told that it has."""

import re
import socket

import httpx2
import pytest
import redis

import treadle
from benchmarks.harness import redis_server
from tests.support import eventually
from tests.web.serving import serving
from treadle.compat.routes.tasks import FullSite
from treadle.web import create_app
from treadle.web.application import route_groups

TOKEN = "correct-horse"
JOB = {"task": "add", "args": [1]}
PAGE = {"accept": "text/html"}
EVERY_ROUTE = [
    (each.method, re.sub(r"{.*?}", "1", each.path))
    for group in route_groups(FullSite.extra_routes)
    for each in group.endpoints
    if each.path not in ("/health", "/login", "/login.css")
]


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def own_origin(http):
    return {"origin": str(http.base_url).rstrip("/")}


def test_every_route_needs_the_token_and_our_own_host_and_origin(app, serve):
    http = serve(token=TOKEN)
    for headers, status in [
        ({}, 401),
        (bearer("wrong"), 401),
        (bearer(TOKEN[:-1]), 401),
        ({"authorization": TOKEN}, 401),
        (bearer(TOKEN) | {"host": "other.example"}, 403),
        (bearer(TOKEN) | {"host": "localhost.other.example"}, 403),
        (bearer(TOKEN) | {"origin": "http://other.example"}, 403),
        (bearer(TOKEN) | {"origin": "http://127.0.0.1:1"}, 403),
        (bearer(TOKEN) | {"origin": "null"}, 403),
    ]:
        for method, path in [*EVERY_ROUTE, ("OPTIONS", "/api/v1/jobs"), ("GET", "/nowhere")]:
            response = http.request(method, path, headers=headers, json=JOB)
            assert response.status_code == status, (method, path, headers)
            assert not any(name.startswith("access-control") for name in response.headers)
    assert app.jobs().total == 0
    assert http.post("/api/v1/jobs", json=JOB, headers=bearer(TOKEN) | own_origin(http)).status_code == 200


def test_the_api_takes_no_forms_and_nothing_from_other_sites(app, http):
    assert http.post("/api/v1/queues/default/pause", data={"a": "b"}).status_code == 415
    assert http.post("/api/v1/jobs", json=JOB, headers={"content-type": "text/plain"}).status_code == 415
    assert http.post("/api/v1/jobs", json=JOB, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert (app.jobs().total, app.queues()) == (0, [])


def test_another_address_needs_a_token_which_is_made_and_logged(serve, caplog):
    http = serve(bound_to="0.0.0.0")
    token = caplog.messages[-1].split()[-1]
    assert len(token) >= 32
    assert http.get("/api/v1/queues").status_code == 401
    assert http.get("/api/v1/queues", headers=bearer(token) | {"host": "192.0.2.7:8379"}).status_code == 200
    assert http.get("/api/v1/queues", headers=bearer(token) | {"host": "other.example"}).status_code == 403


def test_a_caller_behind_a_proxy_is_not_local(http):
    assert http.get("/api/v1/queues").status_code == 200
    for header in ("x-forwarded-for", "x-forwarded-proto", "via"):
        assert http.get("/api/v1/queues", headers={header: "proxy"}).status_code == 401
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as plain_nginx:
        plain_nginx.sendall(b"GET /api/v1/queues HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert plain_nginx.recv(12) == b"HTTP/1.1 401"


def test_the_token_can_come_from_the_environment(serve, monkeypatch):
    monkeypatch.setenv("TREADLE_TOKEN", TOKEN)
    http = serve()
    assert [http.get("/api/v1/queues", headers=each).status_code for each in ({}, bearer(TOKEN))] == [
        401,
        200,
    ]


def test_allowed_hosts(serve):
    http = serve(allowed_hosts=["Jobs.example:443", "*.inner.example"])
    for headers, status in [
        ({"host": "jobs.example:8379"}, 200),
        ({"host": "a.inner.example"}, 200),
        ({"host": "[::1]:8379"}, 200),
        ({"host": "notinner.example"}, 403),
        ({"host": "192.0.2.7"}, 403),
        ({"origin": "https://jobs.example"}, 200),
        ({"origin": "https://jobs.example:8443"}, 403),
        ({"host": "a.inner.example", "origin": "https://b.inner.example"}, 403),
    ]:
        assert http.get("/api/v1/queues", headers=headers).status_code == status, headers


@pytest.mark.parametrize(
    "options",
    [
        {"token": ""},
        {"token": "a b"},
        {"token": "t", "auth": bool},
        {"allowed_hosts": ["http://a"]},
        {"read_token": ""},
        {"read_token": "t", "auth": bool},
        {"read_token": "t", "token": "t"},
    ],
)
def test_senseless_settings_are_refused(app, options):
    with pytest.raises(treadle.InvalidOption):
        create_app(app, **options)


def test_a_browser_logs_in_and_out(serve):
    http = serve(token=TOKEN)
    page = http.get("/api/v1/queues?a=1&b=2", headers=PAGE)
    assert (page.status_code, 'value="/api/v1/queues?a=1&amp;b=2"' in page.text) == (401, True)
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert http.get("/login.css").status_code == 200

    assert http.post("/login", data={"token": TOKEN}).status_code == 403
    wrong = http.post("/login", data={"token": "wröng", "next": '"><b>'}, headers=own_origin(http))
    assert (wrong.status_code, "<b>" in wrong.text, len(http.cookies)) == (401, False, 0)
    for next, location in [("//other.example", "/"), ("/\\other.example", "/"), ("/jobs?a=1", "/jobs?a=1")]:
        right = http.post("/login", data={"token": TOKEN, "next": next}, headers=own_origin(http))
        assert (right.status_code, right.headers["location"]) == (303, location)
    cookie = right.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert http.get("/api/v1/queues").status_code == 200

    altered = cookie.partition(";")[0].replace("=", "=9")
    assert http.get("/api/v1/queues", headers={"cookie": altered}).status_code == 401

    http.post("/logout", headers=own_origin(http))
    assert http.get("/api/v1/queues").status_code == 401


def log_in(http):
    """Follows the login link, and returns a copy of the cookie as a header."""
    response = http.get("/", params={"token": TOKEN})
    assert (response.status_code, response.headers["location"]) == (303, "/")
    return {"cookie": response.headers["set-cookie"].partition(";")[0]}


def status_with(cookie, http):
    return http.get("/api/v1/queues", headers=cookie).status_code


def test_a_link_logs_in_only_with_the_right_token(serve):
    http = serve(token=TOKEN)
    wrong = http.get("/?token=wröng")
    assert (wrong.status_code, "That token is wrong" in wrong.text, len(http.cookies)) == (401, True, 0)
    assert http.get("/api/v1/queues", params={"token": TOKEN}).status_code == 401
    assert status_with(log_in(http), http) == 200
    behind_tls = http.get("/", params={"token": TOKEN}, headers={"x-forwarded-proto": "https"})
    assert "Secure" in behind_tls.headers["set-cookie"]


@pytest.mark.parametrize("url", ["memory", "sqlite", "redis"], indirect=True)
def test_a_logout_ends_that_session_on_every_server(app, serve):
    first, second = serve(token=TOKEN), serve(token=TOKEN)
    replaced, copied, other_browser = log_in(first), log_in(first), log_in(second)
    assert [status_with(each, second) for each in (replaced, copied)] == [401, 200]
    first.post("/logout", headers=own_origin(first))
    for http in (first, second, serve(token=TOKEN)):
        assert [status_with(each, http) for each in (copied, other_browser)] == [401, 200]
    assert app.store.keys() == []


def test_a_session_ends_after_a_week_or_with_its_token(app, serve):
    http = serve(token=TOKEN)
    cookie = log_in(http)
    assert status_with(cookie, serve(token="another")) == 401
    (key,) = app.private_store.keys()
    assert 7 * 86_400 - 600 < app.private_store.ttl(key) <= 7 * 86_400
    app.private_store.expire(key, 0.001)
    eventually(lambda: status_with(cookie, http) == 401)


def test_a_logout_ends_a_session_that_was_stored_although_the_reply_was_lost(app, serve, monkeypatch):
    store = app.private_store.aset

    async def lose_the_reply(*args):
        await store(*args)
        raise treadle.OutcomeUnknown("The reply was lost.")

    monkeypatch.setattr(app.private_store, "aset", lose_the_reply)
    http = serve(token=TOKEN)
    cookie = log_in(http)
    http.post("/logout", headers=own_origin(http))
    assert status_with(cookie, http) == 401


def test_a_logout_ends_the_sessions_event_stream(app, serve):
    http = serve(token=TOKEN)
    log_in(http)
    with http.stream("GET", "/api/v1/events", timeout=30) as stream:
        http.post("/logout", headers=own_origin(http))
        app.task_named("add").enqueue(1)
        assert b"enqueued" not in stream.read()


def test_a_full_store_can_be_logged_in_to_and_an_absent_one_admits_no_cookie():
    with redis_server() as url, redis.Redis.from_url(url) as admin:
        app = treadle.App(url)
        with serving(app, token=TOKEN) as server, httpx2.Client(base_url=server.url, trust_env=False) as http:
            admin.config_set("maxmemory", 1)
            cookie = log_in(http)
            assert status_with(cookie, http) == 200
            http.post("/logout", headers=own_origin(http))
            assert status_with(cookie, http) == 401

            admin.execute_command("ACL", "SETUSER", "default", "-@all")
            for headers in (cookie, cookie | PAGE):
                refused = http.get("/jobs", headers=headers)
                assert (refused.status_code, "cannot be checked" in refused.text) == (503, True)
        app.close()
