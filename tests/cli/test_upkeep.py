"""`treadle doctor`, `backup` and `download`."""

import json
import socket
import subprocess
import sys
import threading

import pytest

import treadle
from benchmarks.harness import redis_server
from tests.ingest.file_server import FileServer
from tests.support import drain, eventually


def findings(cli, *words):
    code, out, _ = cli("doctor", "--json", *words)
    return code, {(each["check"], each["level"]): each["detail"] for each in json.loads(out)}


def test_doctor_finds_unserved_jobs(cli, tasks):
    tasks.add.enqueue(1)
    code, found = findings(cli, "tasks:app")
    assert code == 1 and "tasks.add" in found["queues", "problem"]
    drain(tasks.app)
    code, out, _ = cli("doctor")
    assert code == 0 and "no damage" in out


def test_doctor_finds_long_running_jobs(cli, tasks):
    release = threading.Event()
    job = tasks.app.task(name="slow")(lambda: release.wait(30)).enqueue()
    with tasks.app.worker():
        eventually(lambda: job.info().state == "processing")
        _, found = findings(cli, "--stuck-after", 0)
        release.set()
    assert job.id in found["jobs", "warning"] and found["workers", "ok"] == "1 worker process running"


def test_doctor_finds_damage(cli, tasks, project):
    tasks.echo.map(["x" * 1000] * 500)
    tasks.app.close()
    with (project / "treadle.db").open("r+b") as file:
        file.seek(100 * 4096)
        file.write(b"\xff" * 4096)
    code, found = findings(cli)
    assert code == 1 and any("from a backup" in detail for detail in found.values())


def test_doctor_reads_redis_settings(cli):
    with redis_server("--maxmemory-policy", "allkeys-lru") as url:
        code, found = findings(cli, "--url", url)
        assert code == 1 and "eviction policy" in found["store", "problem"]
        code, found = findings(cli, "--url", f"{url}?allow_eviction=true")
        assert code == 0 and {("eviction", "warning"), ("persistence", "warning")} <= found.keys()
    with redis_server("--appendonly", "yes") as url:
        assert {("eviction", "ok"), ("persistence", "ok")} <= findings(cli, "--url", url)[1].keys()


def test_doctor_reports_an_unreachable_server_without_its_password(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code, out, _ = cli(
            "doctor", "--url", f"redis://:secret@127.0.0.1:{closed.getsockname()[1]}?timeout=0.1"
        )
    assert code == 1 and "not available" in out and "secret" not in out


def test_a_backup_taken_during_writes_is_whole(cli, tasks, project):
    tasks.add.map(range(1000))
    stop = threading.Event()

    def write():
        while not stop.is_set():
            tasks.add.map(range(100))

    (writer := threading.Thread(target=write)).start()
    ran = cli("backup", "tasks:app", "copy.db")
    stop.set()
    writer.join()
    assert ran.code == 0 and [file.name for file in project.glob("copy.db*")] == ["copy.db"]
    copy = treadle.App("sqlite:///copy.db")
    page = copy.jobs(limit=1_000_000)
    assert len(page) == page.total >= 1000 and page.total % 100 == 0
    copy.close()


@pytest.mark.parametrize("words", [["treadle.db", "--force"], ["tasks.py"], ["."], ["absent/copy.db"]])
def test_a_backup_harms_nothing(cli, tasks, project, words):
    tasks.add.enqueue(1)
    before = {file: file.stat().st_ino for file in project.iterdir()}
    code, _, err = cli("backup", "tasks:app", *words)
    assert (code, err.count("\n")) == (1, 1)
    assert {file: file.stat().st_ino for file in project.iterdir()} == before


def test_download(cli, project):
    with FileServer(b"abc" * 1000) as server:
        assert cli("download", server.url, "-H", "X-Token: a:b")[:2] == (0, f"{project / 'file'}\n")
        assert server.requests[0]["X-Token"] == "a:b"
        assert "exists" in cli("download", server.url).err
        assert cli("download", server.url, "other", "--checksum", f"md5:{'0' * 32}").code == 1
    assert (project / "file").read_bytes() == server.content and not (project / "other").exists()


def test_a_download_in_a_job_is_its_progress(tasks, project):
    @tasks.app.task(name="fetch")
    def fetch(url: str):
        treadle.download(url, "file")
        return treadle.current_job().last_progress.done

    with FileServer(b"abc" * 1000) as server:
        job = fetch.enqueue(server.url)
        drain(tasks.app)
    assert job.result() == 3000


def test_doctor_names_a_server_that_refuses_undeclared_keys(cli, monkeypatch):
    refusing = b"return redis.error_reply('ERR script tried accessing undeclared key')"
    monkeypatch.setattr("treadle.engines.redis.server._READ_AN_UNDECLARED_KEY", refusing)
    with redis_server() as url:
        code, found = findings(cli, "--url", url)
    problems = " ".join(detail for (_, level), detail in found.items() if level == "problem")
    assert code == 1 and "keys which they did not declare" in problems
    assert "script tried accessing undeclared key" in problems


def test_a_command_leaves_a_database_that_can_be_replaced_by_its_backup(project):
    for words in (["enqueue", "tasks:app", "add", "1"], ["queues", "--url", "sqlite:///treadle.db"]):
        subprocess.run([sys.executable, "-m", "treadle", *words], check=True)
        assert [path.name for path in project.glob("treadle.db-*")] == []
