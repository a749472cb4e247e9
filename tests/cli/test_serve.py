"""`treadle serve`, as a real process."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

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
    with serving("tasks:app", "--workers", "2", "--token", "t") as url:
        assert url.startswith("http://127.0.0.1:")
        with Client(url, token="t") as client:
            assert client.enqueue("tasks.add", 2, 3).result(30) == 5
        with Client(url, token="wrong") as client, pytest.raises(treadle.RequestRefused):
            client.queues()


def test_with_no_app_its_workers_run_the_built_in_tasks(project):
    with serving("--url", "memory://", "--workers", "1") as url, Client(url) as client:
        assert client.enqueue("default", [1]).result(30) == [1]


def test_a_taken_port_is_an_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        ran = cli("serve", "--url", "memory://", "--port", holder.getsockname()[1])
    assert (ran.code, "Address already in use" in ran.err) == (1, True)
