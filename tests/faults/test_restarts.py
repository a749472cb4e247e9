"""Restarts leave no gap in the work, and one that fails leaves the old processes working and says why."""

import json
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from benchmarks.chaos.processes import free_port
from tests.faults.sites import PATIENCE, is_gone, probe
from tests.support import eventually
from treadle.cli import main
from treadle.compat.routes.tasks import FullSite
from treadle.web.access import Access
from treadle.web.client import Client
from treadle.web.server import Server

APP = """
import os, socket, time
from benchmarks.chaos.ledger import note
from tests.faults.jobs import app, is_open

app.group("all")
note("import", "{version}")
{on_import}

@app.lifespan
def hold():
    held = {in_lifespan}
    yield

@app.task(name="version")
def version():
    return "{version}"

@app.task(name="apart", isolate=True, retries=0)
def apart():
    return "{version}"
"""
SLOW = "while not is_open('import'): time.sleep(0.01)"


def deploy(site, version, on_import="", in_lifespan="None"):
    source = APP.format(version=version, on_import=on_import, in_lifespan=in_lifespan)
    (site.folder / "shop.py").write_text(source)


def start(site, *flags, id="w", env=(), **options):
    flags = ("--id", id, "--lease", 10, "--report-interval", 0.05, *flags)
    env = {"PYTHONDONTWRITEBYTECODE": "1", **dict(env)}  # Versions are written within a second of each other.
    return site.worker(*flags, target="shop:app", env=env, **options)


def listed(site, status, id="w"):
    def matching():
        return [each for each in site.app.workers() if (each.id, each.status) == (id, status)]

    return eventually(matching, PATIENCE)[0]


def version(site):
    return site.enqueue("version").result(PATIENCE)


def test_jobs_keep_starting_throughout_slow_restarts_and_a_later_one_takes_over(site):
    deploy(site, "old")
    machine = start(site)
    (old,) = listed(site, "running").processes
    assert machine.process.pid not in [line.pid for line in site.ledger.lines("import")]
    long = site.enqueue("gated", "long")
    site.saw("start", "long")

    with ThreadPoolExecutor() as threads:
        deploy(site, "hung", "time.sleep(600)")
        restart = threads.submit(site.app.fleet.restart, "w")
        hung = site.saw("import", "hung").pid
        assert version(site) == "old"
        deploy(site, "new", SLOW)
        machine.signal_all(signal.SIGHUP)
        site.saw("import", "new")
        eventually(lambda: is_gone(hung) and site.app.fleet.worker("w").restarting)
        assert [version(site) for _ in range(5)] == ["old"] * 5
        assert not restart.done() and site.app.fleet.worker("w").status == "running"
        site.open("import")
        while not restart.done():
            assert version(site) in ("old", "new")
        assert restart.result() == ["w"]

    assert version(site) == "new"
    site.open("long")
    assert long.result(PATIENCE) == 1
    eventually(lambda: is_gone(old.pid))


def test_a_failed_restart_keeps_the_old_processes_and_shows_its_error_everywhere(site, monkeypatch, capsys):
    deploy(site, "old")
    start(site, "--health-port", port := free_port())
    (old,) = listed(site, "running").processes

    deploy(site, "broken", "import no_such_module")
    store = ("--url", site.url, "--namespace", site.namespace)
    monkeypatch.setattr(sys, "argv", ["treadle", "workers", "restart", "w", *store])
    with pytest.raises(SystemExit, match="1"):
        main()
    said = capsys.readouterr().err
    assert "    import no_such_module" in said and "w did not restart" in said
    assert version(site) == "old"
    worker = listed(site, "unhealthy")
    assert "no_such_module" in worker.error and "shop.py" in worker.traceback
    assert probe(port, "/ready") == (503, worker.error)
    monkeypatch.setattr(sys, "argv", ["treadle", "doctor", *store])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "w is unhealthy" in capsys.readouterr().out

    deploy(site, "raising", in_lifespan="1 / 0")
    monkeypatch.delenv("TREADLE_TOKEN", raising=False)
    server = Server(FullSite(site.app, Access(site.app, bound_to="127.0.0.1")), "127.0.0.1", 0)
    server.start()
    try:
        with Client(server.url) as client:
            with pytest.raises(treadle.RestartFailed, match=r"ZeroDivisionError.*--stop-first") as raised:
                client.fleet.restart("w")
            assert "1 / 0" in raised.value.traceback
            assert version(site) == "old"

            os.kill(old.pid, signal.SIGKILL)
            eventually(lambda: "A process cannot start: ZeroDivisionError" in client.fleet.worker("w").error)
            deploy(site, "mended")
            assert client.fleet.restart("w", wait=False) == ["w"]
    finally:
        server.stop()
    assert listed(site, "running").error is None
    assert version(site) == "mended"


def test_a_failed_restart_keeps_an_old_process_that_was_still_starting(site):
    deploy(site, "old", f"def enter():\n    note('lifespan', 'old')\n    {SLOW}", "enter()")
    machine = start(site)
    site.saw("lifespan", "old")
    deploy(site, "broken", "import no_such_module")
    machine.process.send_signal(signal.SIGHUP)
    eventually(lambda: "The restart failed" in machine.output(), PATIENCE)
    site.open("import")
    assert version(site) == "old"


def test_an_isolated_job_waits_for_code_that_imports_to_be_deployed(site):
    deploy(site, "old")
    start(site)
    assert version(site) == "old"
    deploy(site, "broken", "import no_such_module")
    job = site.enqueue("apart")
    assert "no_such_module" in eventually(lambda: job.info().history, PATIENCE)[0].error
    deploy(site, "mended")
    assert job.result(PATIENCE) == "mended"


def test_a_group_names_the_worker_whose_import_hangs(site):
    deploy(site, "old")
    start(site, "--group", "all", id="quick")
    start(site, "--group", "all", "--restart-timeout", 0.3, id="slow", env={"PAUSE": "600"})
    listed(site, "running", "quick"), listed(site, "running", "slow")
    deploy(site, "new", "time.sleep(int(os.environ.get('PAUSE', 0)))")
    with pytest.raises(
        treadle.RestartFailed, match=r"slow did not restart: .*0\.3 s.*import.*quick restarted"
    ):
        site.app.fleet.restart(group="all")
    assert [site.app.fleet.worker(id).status for id in ("quick", "slow")] == ["running", "unhealthy"]
    eventually(lambda: len(site.machines[1].children()) == 1)


def test_stop_first_hands_a_port_over_and_a_stop_ends_a_restart(site):
    listen = f"socket.create_server(('127.0.0.1', {free_port()}))"
    deploy(site, "old", in_lifespan=listen)
    machine = start(site, "--stop-first")
    listed(site, "running")
    deploy(site, "new", in_lifespan=listen)
    assert site.app.fleet.restart("w") == ["w"]

    deploy(site, "hung", "time.sleep(600)")
    with ThreadPoolExecutor() as threads:
        restart = threads.submit(site.app.fleet.restart, "w")
        hung = site.saw("import", "hung").pid
        assert version(site) == "new"
        machine.process.terminate()
        with pytest.raises(treadle.RestartFailed, match="It is stopp"):
            restart.result(PATIENCE)
    assert machine.process.wait(PATIENCE) == 0
    assert is_gone(hung) and "Killing" not in machine.output()


def test_a_terminal_that_closes_stops_the_worker(site):
    deploy(site, "old")
    ours, theirs = pty.openpty()
    machine = start(site, stdin=theirs)
    listed(site, "running")
    os.close(ours), os.close(theirs)
    machine.process.send_signal(signal.SIGHUP)
    assert machine.process.wait(PATIENCE) == 0


def test_an_import_that_ends_its_process_ends_the_command(tmp_path):
    (tmp_path / "shop.py").write_text("import os\nos._exit(3)\n")
    words = [sys.executable, "-m", "treadle", "worker", "shop:app"]
    ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (
        1,
        "Error: The process that imported shop:app exited with code 3.\n",
    )


TROUBLE = """
@app.task(name="stuck", timeout=0.05, retries=0)
def stuck():
    time.sleep(600)

@app.task(name="dies")
def dies():
    if not is_open("died"):
        open("died.open", "w").close()
        os._exit(1)

@app.task(name="late", timeout=0.05, retries=1, backoff=lambda failures: 0)
async def late():
    await __import__("asyncio").sleep(600)
"""


def test_json_records_name_their_job_and_a_worker_whose_log_can_be_read(site):
    deploy(site, "old", TROUBLE)
    machine = site.worker("--log-format", "json", target="shop:app")
    (dies := site.enqueue("dies")).result(PATIENCE)
    late, stuck = site.enqueue("late"), site.enqueue("stuck")
    site.settles_at(completed=1, failed=2)
    machine.process.terminate()
    machine.process.wait(PATIENCE)

    records = [json.loads(line) for line in machine.output().splitlines()]
    for job, phrases in [
        (dies, ["was lost"]),
        (late, ["will run again", "failed for good"]),
        (stuck, ["asked to stop", "Replacing worker", "failed for good"]),
    ]:
        said = " ".join(each["message"] for each in records if each.get("job_id") == job.id)
        assert [phrase for phrase in phrases if phrase not in said] == []
    (worker_id,) = {each["worker_id"] for each in records}
    assert any("was lost" in line.message for line in site.app.fleet.logs(worker_id))
    assert any("was lost" in line.message for line in dies.logs())
