"""Logging in behind a real nginx that ends TLS, with the configuration that the docs give."""

import logging
import os
import re
import shutil
import ssl
from contextlib import contextmanager
from pathlib import Path

import httpx2
import trustme

from benchmarks.harness import free_port, listening, running, wait_until
from tests.web.serving import serving

HOST = "jobs.example.com"
DOCS = Path(__file__).parents[2] / "docs/guides/operations/access.md"


@contextmanager
def behind_nginx(upstream, folder):
    """Gives a client that acts as a browser at https://jobs.example.com, and connects only to loopback."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert nginx, "This test needs nginx. `make test` installs it."
    authority, port = trustme.CA(), free_port()
    certificate = authority.issue_cert(HOST, "127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / f"{HOST}.crt")
    certificate.private_key_pem.write_to_path(folder / f"{HOST}.key")

    (server,) = re.findall(r"```nginx\n(.*?)```", DOCS.read_text(), re.S)
    for documented, local in [
        ("listen 443", f"listen 127.0.0.1:{port}"),
        ("/etc/ssl", str(folder)),
        ("http://127.0.0.1:8379", upstream),
    ]:
        assert documented in server
        server = server.replace(documented, local)
    temporary = (f"{each}_temp_path {each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{settings} http {{ {' '.join(temporary)} {server} }}")

    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    headers = {"host": f"{HOST}:{port}", "origin": f"https://{HOST}:{port}", "accept": "text/html"}
    with (
        running([nginx, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]) as process,
        httpx2.Client(
            base_url=f"https://127.0.0.1:{port}", headers=headers, verify=trust, trust_env=False
        ) as http,
    ):
        wait_until(lambda: listening(port), process, timeout=10)
        yield http


def test_logging_in_acting_and_logging_out(app, tmp_path, caplog):
    def pause(**options):
        return http.post("/queues/change", data={"verb": "pause", "queue": "mail"}, **options).status_code

    caplog.set_level(logging.INFO, "treadle.audit")
    with (
        serving(app, token="sesame", read_token="peek", allowed_hosts=[HOST]) as server,
        behind_nginx(server.url, tmp_path) as http,
    ):
        form = http.get("/queues")
        assert (form.status_code, 'name="next" type="hidden" value="/queues"' in form.text) == (401, True)
        logged_in = http.post("/login", data={"token": "sesame", "next": "/queues"})
        assert logged_in.headers["location"] == "/queues"
        assert "Secure" in logged_in.headers["set-cookie"] and "HttpOnly" in logged_in.headers["set-cookie"]
        assert http.get("/queues").status_code == 200

        assert pause(headers={"origin": "https://other.example"}) == 403
        assert pause() == 200 and app.queue("mail").is_paused()
        assert "role='full' client='127.0.0.1' forwarded_for='127.0.0.1' verb='pause'" in caplog.text
        http.put("/storage/a%2Fttl", json={"value": 1})
        assert app.store.keys() == ["a/ttl"]

        http.post("/logout")
        assert pause() == 401

        del http.headers["origin"]  # A link sends none.
        assert "Secure" in http.get("/?token=peek").headers["set-cookie"]
        assert "Read-only access" in http.get("/queues").text
