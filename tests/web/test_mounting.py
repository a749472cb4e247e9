"""The app inside FastAPI, Starlette and Django, under a prefix, with the host's own auth and routes."""

import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount

from treadle.web import create_app

STAFF = {"x-user": "staff"}


def call(host, method, path, **options):
    """In this process: no socket is opened."""

    async def request():
        transport = httpx2.ASGITransport(host)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
            return await http.request(method, path, **options)

    return asyncio.run(request())


def is_staff(request):
    return request.headers.get("x-user") == "staff"


async def is_staff_async(request):
    return is_staff(request)


@pytest.mark.parametrize("auth", [is_staff, is_staff_async, lambda request: is_staff_async(request)])
def test_in_fastapi_with_its_own_auth(app, auth):
    host = FastAPI()
    host.get("/hello")(lambda: "hello")
    host.mount("/ops/jobs", create_app(app, auth=auth))
    headers = STAFF | {"host": "shop.example"}
    assert call(host, "GET", "/hello").json() == "hello"
    assert call(host, "PUT", "/ops/jobs/storage/k", json={"value": 1}).status_code == 403
    foreign = headers | {"origin": "http://other.example"}
    assert call(host, "PUT", "/ops/jobs/storage/k", json={"value": 1}, headers=foreign).status_code == 403
    call(host, "PUT", "/ops/jobs/storage/a%2Fttl", json={"value": 1}, headers=headers)
    assert app.store.keys() == ["a/ttl"]
    assert call(host, "GET", "/ops/jobs/openapi.json", headers=headers).json()["servers"] == [
        {"url": "/ops/jobs"}
    ]
    assert call(host, "GET", "/ops/jobs/health").status_code == 200


def test_in_starlette_it_is_closed_by_default_even_to_this_machine(app, caplog):
    """That is where a proxy in front of the host calls from."""
    host = Starlette(routes=[Mount("/my jobs", create_app(app))])
    assert call(host, "GET", "/my%20jobs/queue/size").status_code == 401
    token = next(line for line in caplog.messages if "token" in line).split()[-1]
    form = {"data": {"token": token, "next": "/queue/size"}, "headers": {"origin": "http://localhost"}}
    another = Starlette(routes=[Mount("/my jobs", create_app(app))])
    logged_in = call(another, "POST", "/my%20jobs/login", **form)
    assert logged_in.headers["location"] == "/my%20jobs/queue/size"
    assert "Path=/my%20jobs/" in logged_in.headers["set-cookie"]
    listed = call(host, "GET", "/my%20jobs/storage/keys", headers={"authorization": f"Bearer {token}"})
    assert (app.store.keys(), listed.json()["keys"]) == ([], [])


DJANGO_SITE = """
import asyncio, json, logging, httpx2, treadle
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.urls import include, path
from treadle.web.django import urls

settings.configure(
    ROOT_URLCONF="__main__", ALLOWED_HOSTS=["shop.example"], SECRET_KEY="k",
    MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
)
app = treadle.App("memory://")
verdicts = {"staff": True, "guest": ("read", "gus")}
urlpatterns = [path("ops/jobs/", include(urls(app, auth=lambda request: verdicts.get(request.headers.get("x-user")))))]
logging.getLogger("treadle.audit").addHandler(logging.StreamHandler())
logging.getLogger("treadle.audit").setLevel(logging.INFO)
base, staff = "http://shop.example/ops/jobs", {"x-user": "staff"}
wsgi = httpx2.Client(transport=httpx2.WSGITransport(get_wsgi_application()), base_url=base)
asgi = httpx2.AsyncClient(transport=httpx2.ASGITransport(get_asgi_application()), base_url=base)
responses = [
    wsgi.put("/storage/a b", json={"value": 1}),
    wsgi.put("/storage/a b", json={"value": 1}, headers=staff | {"origin": "http://other.example"}),
    wsgi.get("/queue/size", headers=staff | {"host": "other.example"}),
    wsgi.put("/storage/a b", json={"value": 1}, headers=staff),
    asyncio.run(asgi.put("/storage/c%2Fttl", json={"value": 1}, headers=staff)),
    wsgi.delete("/storage/a b", headers={"x-user": "guest"}),
    wsgi.get("/storage/keys?pattern=*", headers={"x-user": "guest"}),
    wsgi.get("/openapi.json", headers=staff),
]
statuses = [each.status_code for each in responses]
job = app.task(name="talk")(lambda: [treadle.current_job().emit(each) for each in "ab"]).enqueue()
with app.worker():
    output = {"url": f"/api/v1/jobs/{job.id}/output", "headers": staff | {"last-event-id": "1"}}
    streams = [wsgi.get(**output).text, asyncio.run(asgi.get(**output)).text]
events = [[line for line in each.splitlines() if line.startswith(("id", "event"))] for each in streams]
print(json.dumps([events, statuses, responses[-2].json()["keys"], responses[-1].json()["servers"]]))
"""


def test_in_django_under_wsgi_and_asgi():
    """In a process of its own, since Django's settings are global."""
    ran = subprocess.run([sys.executable, "-c", DJANGO_SITE], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "answered 403: role='read' user='gus' client='127.0.0.1'" in ran.stderr
    assert json.loads(ran.stdout) == [
        [["id: 2", "event: chunk", "event: end"]] * 2,
        [403, 403, 400, 200, 200, 403, 200, 200],
        ["a b", "c/ttl"],
        [{"url": "/ops/jobs"}],
    ]
