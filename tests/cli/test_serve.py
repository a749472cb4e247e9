"""`treadle serve`, as a real process."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

import treadle
from benchmarks.harness import running
from treadle.web.client import Client


@contextmanager
def serving(*words):
    command = [str(Path(sys.executable).with_name("treadle")), "serve", "--port", "0", *words]
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1]
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0


def test_it_serves_an_app_and_runs_its_jobs(project):
    with serving("tasks:app", "--workers", "2", "--token", "t", "--read-token", "r") as url:
        assert url.startswith("http://127.0.0.1:") and "token" not in url
        with Client(url, token="t") as client:
            assert client.enqueue("tasks.add", 2, 3).result(30) == 5
        with Client(url, token="r") as client:
            assert client.queues()
            with pytest.raises(treadle.RequestRefused, match="read-only"):
                client.enqueue("tasks.add", 2, 3)
        with Client(url, token="wrong") as client, pytest.raises(treadle.RequestRefused):
            client.queues()


def test_with_no_app_its_workers_run_the_built_in_tasks(project):
    with serving("--url", "memory://", "--workers", "1") as url, Client(url) as client:
        assert client.enqueue("default", [1]).result(30) == [1]


@pytest.mark.parametrize("words", [["tasks:app"], ["--url", "memory://", "--workers", "1"]])
def test_it_asks_for_a_token_on_loopback_and_prints_a_link_that_logs_in(project, words):
    with serving(*words) as link, httpx2.Client(trust_env=False, follow_redirects=True) as browser:
        root = link.partition("?")[0]
        assert browser.get(f"{root}api/v1/queues").status_code == 401
        page = browser.get(link)
        assert (page.status_code, page.url, "Log out" in page.text) == (200, root, True)


def test_a_login_and_a_logout_both_outlast_a_restart(project):
    with serving("tasks:app") as link:
        kept, ended = (httpx2.get(link, trust_env=False).cookies for _ in range(2))
        root, token = link.split("/?")
        httpx2.post(f"{root}/logout", cookies=ended, headers={"origin": root}, trust_env=False)
    with serving("tasks:app") as link:
        root, same_token = link.split("/?")
        statuses = [httpx2.get(root, cookies=each, trust_env=False).status_code for each in (kept, ended)]
    assert (statuses, same_token) == ([200, 401], token)


def test_the_token_can_be_turned_off_on_loopback_only(cli):
    with serving("--url", "memory://", "--no-token") as url:
        assert httpx2.get(f"{url}/api/v1/queues", trust_env=False).status_code == 200
    for words, cause in [(["--host", "0.0.0.0"], "only for loopback"), (["--token", "t"], "cannot be used")]:
        ran = cli("serve", "--url", "memory://", "--port", "0", "--no-token", *words)
        assert (ran.code, cause in ran.err) == (2, True)


def test_a_taken_port_is_an_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        ran = cli("serve", "--url", "memory://", "--port", holder.getsockname()[1])
    assert (ran.code, "Address already in use" in ran.err) == (1, True)
