"""Redis as it is run in production: with limited memory, TLS, users and sockets."""

import asyncio
import re
import tempfile
from pathlib import Path

import pytest
import redis
import trustme

import treadle
from benchmarks.chaos.processes import free_port
from tests.faults.sites import PATIENCE
from tests.support import drain, eventually
from treadle.engines import admin_of, ops
from treadle.engines.redis.admin import acl_rules


def assert_works(app):
    echo = app.task(name="echo")(lambda value: value)

    async def round_trip():
        return await (await echo.aenqueue("x" * 10_000)).aresult(PATIENCE)

    with app.worker() as worker:
        assert echo.enqueue(1).result(PATIENCE) == 1
        assert asyncio.run(round_trip()) == "x" * 10_000
        assert not worker.problems()
    assert app.store.incr("count") == 1


@pytest.mark.parametrize("size", [500, 20_000])
def test_a_full_server_refuses_jobs_and_still_drains(bare_site, size):
    server = bare_site.server("maxmemory 4mb")
    app, jobs = bare_site.use(server.url).app, []
    echo = app.task(name="echo")(lambda value: value)
    with pytest.raises(treadle.StoreFull, match="maxmemory"):
        while True:
            jobs.append(echo.enqueue("x" * size))
    assert bare_site.counts() == {"pending": len(jobs)}
    drain(app)
    assert bare_site.counts() == {"completed": len(jobs)}
    assert jobs[-1].result(0) == "x" * size
    assert app.queue().purge("completed") == len(jobs)
    assert echo.enqueue(1).created


def test_a_server_that_evicts_jobs_is_refused_unless_accepted(bare_site):
    server = bare_site.server("maxmemory 100mb", "maxmemory-policy allkeys-lru")
    site = bare_site.use(server.url)
    with pytest.raises(treadle.StoreError, match="allkeys-lru"):
        site.enqueue("nap", "job")
    machine = site.worker()
    assert machine.process.wait(PATIENCE) == 1
    assert "noeviction" in machine.output()
    assert_works(site.connect(f"{server.url}?allow_eviction=true"))


def test_a_server_that_evicts_only_expiring_keys_gets_a_warning(bare_site, caplog):
    assert_works(bare_site.connect(bare_site.server("maxmemory-policy volatile-lru").url))
    assert "volatile-lru" in caplog.text


@pytest.mark.parametrize("size", [10, 10_000])
def test_a_job_whose_body_has_gone_fails_alone(bare_site, size):
    server = bare_site.server()
    site = bare_site.use(server.url)
    echo = site.app.task(name="echo")(lambda value: value)
    orphan = echo.enqueue("x" * size)
    assert server.admin.delete(*(server.admin.keys("*:blob:*") or server.admin.keys("*:bodies")))
    other = echo.enqueue(1)
    drain(site.app)
    assert (orphan.info().state, other.result(0)) == ("failed", 1)


@pytest.mark.parametrize("rights", ["allchannels +@all -@admin", "resetchannels +@all -@dangerous"])
def test_a_user_needs_only_the_namespaces_keys(bare_site, rights):
    server = bare_site.server("user default off", f"user jobs on >p@ss ~*{bare_site.namespace}* {rights}")
    assert_works(bare_site.connect(f"redis://jobs:p%40ss@127.0.0.1:{server.port}/2"))


@pytest.mark.parametrize("login", ["", "jobs:hunter2@", ":hunter2@", "reader:hunter2@"])
def test_a_refused_login_is_final_and_shows_no_password(bare_site, login):
    server = bare_site.server("requirepass right", "user jobs on >right", "user reader on >hunter2 ~* +@read")
    app = bare_site.connect(f"redis://{login}127.0.0.1:{server.port}")
    echo = app.task(name="echo")(lambda value: value)
    for attempt in (lambda: echo.enqueue(1), lambda: asyncio.run(echo.aenqueue(1)), app.worker().run):
        with pytest.raises(treadle.StoreError, match="refused") as raised:
            attempt()
        assert not isinstance(raised.value, treadle.StoreUnavailable)
        assert "hunter2" not in str(raised.value)


def test_a_unix_socket(bare_site):
    with tempfile.TemporaryDirectory() as short:  # a socket's path is limited to about 100 bytes
        server = bare_site.server(f"unixsocket {short}/redis.sock")
        assert_works(bare_site.connect(f"unix://{short}/redis.sock?db=3"))
        assert list(server.admin.info("keyspace")) == ["db3"]


def test_tls_checks_both_sides(bare_site, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "own.pem"
    )
    bare_site.server(
        f"tls-port {port}", f"tls-cert-file {pem}", f"tls-key-file {pem}", f"tls-ca-cert-file {ca}"
    )
    trusting = f"ssl_ca_certs={ca}&ssl_certfile={pem}"
    assert_works(bare_site.connect(f"rediss://127.0.0.1:{port}?{trusting}"))
    assert_works(bare_site.connect(f"rediss://127.0.0.1:{port}/1?{trusting}&ssl_cert_reqs=CERT_REQUIRED"))
    assert_works(bare_site.connect(f"rediss://localhost:{port}/2?ssl_certfile={pem}&ssl_cert_reqs=CERT_NONE"))
    refusals = {
        f"rediss://127.0.0.1:{port}?ssl_certfile={pem}&ssl_cert_reqs=CERT_REQUIRED": "not trusted",
        f"rediss://127.0.0.1:{port}?ssl_cert_reqs=always": "ssl_cert_reqs must be",
        f"rediss://127.0.0.1:{port}?ssl_certfile={pem}": "not trusted",
        f"rediss://localhost:{port}?{trusting}": "not trusted",
        f"rediss://127.0.0.1:{port}?ssl_ca_certs={ca}&timeout=0.3": "not available",
        f"rediss://127.0.0.1:{port}?ssl_ca_certs={tmp_path}/missing.pem": "not a file",
    }
    for url, reason in refusals.items():
        with pytest.raises(treadle.TreadleError, match=reason):
            bare_site.connect(url).store.get("key")
        with pytest.raises(treadle.TreadleError, match=reason):
            asyncio.run(bare_site.connect(url).store.aget("key"))


def test_the_manuals_acl_rules_allow_everything_and_doctor_names_them(bare_site):
    manual = (Path(__file__).parents[2] / "docs/guides/operations/stores.md").read_text()
    (rules,) = re.findall(r"^ACL SETUSER shop on >secret (.*)$", manual, re.MULTILINE)
    server = bare_site.server("user default off", f"user shop on >secret {rules}")
    app = treadle.App(f"redis://shop:secret@127.0.0.1:{server.port}", namespace="shop")
    assert rules == acl_rules("shop", sharded=False)
    assert_works(app)
    assert app.priority_queue("ranked").push("item") and app.priority_queue("ranked").pop() == ["item"]
    assert app.pipe("pipe", states=["done"]).add("id", "done", "member")
    assert app.store.keys() == ["count"]
    assert [finding.level for finding in admin_of(app.client.engine).examine_access()] == ["ok"]
    app.close()


@pytest.mark.parametrize(
    ("rights", "level"), [("~other:*", "problem"), ("~{shop}:*", "problem"), ("~* resetchannels", "warning")]
)
def test_doctor_gives_the_rules_that_a_user_lacks(bare_site, rights, level):
    server = bare_site.server(f"user shop on >secret {rights} +@all")
    app = treadle.App(f"redis://shop:secret@127.0.0.1:{server.port}", namespace="shop")
    (finding,) = admin_of(app.client.engine).examine_access()
    assert (finding.level, finding.detail.endswith(acl_rules("shop", sharded=False))) == (level, True)
    if level == "problem":
        with pytest.raises(treadle.StoreError, match=r"lacks a permission.*treadle doctor"):
            app.store.get("key")
    app.close()


def test_a_server_that_refuses_undeclared_keys_is_named_at_the_first_call(bare_site, monkeypatch):
    refusing = b"return redis.error_reply('ERR all keys must be passed in the KEYS array')"
    monkeypatch.setattr("treadle.engines.redis.server._READ_AN_UNDECLARED_KEY", refusing)
    server = bare_site.server()
    with pytest.raises(treadle.StoreError, match=r"keys which they did not declare.*KEYS array"):
        bare_site.use(server.url).enqueue("nap", "job")
    assert server.admin.keys() == []


class Rotating(redis.CredentialProvider):
    """Like a streaming provider, it keeps a single callback."""

    user, callback = "first", None

    def get_credentials(self):
        return self.user, "secret"

    async def get_credentials_async(self):
        return self.get_credentials()

    def on_next(self, callback):
        self.callback = callback

    def is_streaming(self):
        return True


def test_every_connection_logs_in_again_with_a_new_token(bare_site, monkeypatch):
    monkeypatch.setattr("treadle.engines.redis.credentials._ASK_EVERY", 0.01)
    server = bare_site.server(*(f"user {name} on >secret ~* &* +@all" for name in ("first", "second")))
    provider = Rotating()
    app = bare_site.connect(redis.Redis("127.0.0.1", server.port, credential_provider=provider))
    echo = app.task(name="echo")(lambda value: value)

    def users_after_some_calls():
        runner.run(echo.aenqueue(1)).result(PATIENCE)
        return {client["user"] for client in server.admin.client_list()} - {"default"}

    with app.worker(), asyncio.Runner() as runner:
        assert users_after_some_calls() == {"first"}
        provider.user = "second"
        eventually(lambda: users_after_some_calls() == {"second"})
    assert provider.callback is None


def test_a_connection_whose_login_has_lapsed_is_replaced(bare_site):
    server = bare_site.server("requirepass secret")
    app = bare_site.connect(f"redis://:secret@127.0.0.1:{server.port}")
    wire = app.client.engine.wire
    ops.run(wire.call(b"any", (b"RESET",)))  # This logs the connection out.
    assert app.store.incr("count") == 1
