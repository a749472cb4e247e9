"""Stopping, recycling and reloading workers, and what they show meanwhile."""

import collections
import contextlib
import os
import pty
import signal
import socket
import time

import pytest

from benchmarks.chaos.processes import free_port
from tests.faults.sites import LEASE, PATIENCE, is_gone, outcomes, probe
from tests.support import eventually


def test_a_stopping_worker_keeps_its_lease_and_takes_no_more(each_site):
    site = each_site
    job = site.enqueue("gated", "job")
    leaving = site.worker()
    site.saw("start", "job")
    leaving.process.terminate()
    site.bare_worker()
    site.saw("up", times=2)
    time.sleep(2 * LEASE)
    site.naps(50)
    site.settles_at(completed=50, processing=1)
    site.open("job")
    assert leaving.process.wait(PATIENCE) == 0
    assert job.result(0) == 1
    assert [line.subject for line in site.ledger.lines("start") if line.machine == leaving.name] == ["job"]
    assert site.saw("down").machine == leaving.name


@pytest.mark.parametrize("supervised", [True, False])
def test_jobs_that_outlast_the_grace_go_back_with_no_retry_spent(site, supervised):
    jobs = [site.enqueue(task, task) for task in ("gated", "obliging", "awaiting", "isolated")]
    machine = site.worker("--grace", 0.3, "--lease", 600) if supervised else site.bare_worker(grace=0.3)
    site.saw("start", times=4)
    machine.signal_all(signal.SIGTERM)  # as systemd does
    assert machine.process.wait(PATIENCE) == 0
    assert [(job.info().state, outcomes(job)) for job in jobs] == [("pending", ["interrupted"])] * 4
    assert all(is_gone(line.pid) for line in site.ledger.lines("start"))


def test_a_job_that_holds_the_gil_cannot_hold_up_a_shutdown(site):
    job = site.enqueue("hold_gil", "job", 600)
    machine = site.worker("--grace", 0, "--lease", 600)
    site.saw("start", "job")
    machine.process.terminate()
    assert machine.process.wait(PATIENCE) == 0
    assert (job.info().state, outcomes(job)) == ("pending", ["interrupted"])


def test_a_second_ctrl_c_skips_the_grace(site):
    job = site.enqueue("gated", "job")
    machine = site.worker("--grace", 600)
    site.saw("start", "job")
    machine.signal_all(signal.SIGINT)
    eventually(lambda: "signal again" in machine.output())
    assert job.info().state == "processing"
    machine.signal_all(signal.SIGINT)
    assert machine.process.wait(PATIENCE) == 0
    assert (job.info().state, outcomes(job)) == ("pending", ["interrupted"])
    assert "Traceback" not in machine.output()


def test_ctrl_c_while_processes_start_is_quiet(site):
    machine = site.worker("--processes", 2)
    eventually(lambda: len(machine.children()) == 2, PATIENCE)
    time.sleep(0.05)  # into their imports
    machine.signal_all(signal.SIGINT)
    assert machine.process.wait(PATIENCE) == 0
    assert "Traceback" not in machine.output()


def test_a_worker_stops_cleanly_while_its_store_is_away(bare_site):
    server = bare_site.server()
    site = bare_site.use(f"{server.url}?timeout=0.5")
    site.enqueue("gated", "job")
    machine = site.worker("--grace", 0.2)
    site.saw("start", "job")
    server.kill()
    machine.process.terminate()
    assert machine.process.wait(PATIENCE) == 0


def test_processes_are_replaced_after_max_jobs_and_inherit_no_locks(site):
    site.app.task_named("take_busy_lock").enqueue_many((each,) for each in range(8))
    machine = site.worker("--max-jobs", 2, "--burst", env={"BUSY_LOCK": "1"})
    assert machine.process.wait(PATIENCE) == 0
    assert site.counts() == {"completed": 8}
    assert list(collections.Counter(line.pid for line in site.ledger.lines("start")).values()) == [2] * 4


def test_a_process_over_max_memory_is_replaced_and_finishes_its_jobs(site):
    slow = site.enqueue("gated", "slow")
    site.enqueue("leak", "leak", 200)
    machine = site.worker("--max-memory", "150M")
    first = site.saw("start", "slow").pid
    second = site.saw("up", times=2).pid
    site.enqueue("nap", "after").result(PATIENCE)
    site.open("slow")
    assert slow.result(PATIENCE) == 1
    eventually(lambda: is_gone(first))
    assert site.saw("start", "after").pid == second
    assert machine.output().count("Replacing worker") == 1


def test_reload_follows_edits_and_outlives_a_broken_one(site):
    source = site.folder / "edited.py"
    template = "from tests.faults.jobs import app\n@app.task(name='version')\ndef version():\n    return {}\n"
    source.write_text(template.format(1))
    machine = site.worker("--reload", target="edited:app")
    assert site.enqueue("version").result(PATIENCE) == 1
    source.write_text(template.format("("))
    eventually(lambda: "SyntaxError" in machine.output(), PATIENCE)
    assert site.enqueue("version").result(PATIENCE) == 1
    source.write_text(template.format(2))  # of the same size as the first, and perhaps in the same second
    eventually(lambda: site.enqueue("version").result(PATIENCE) == 2, PATIENCE)
    machine.process.terminate()
    assert machine.process.wait(PATIENCE) == 0


def test_probes_tell_an_outage_and_a_shutdown_from_death(bare_site):
    server, port = bare_site.server(), free_port()
    site, proxy = bare_site.use(server.url), bare_site.proxy(server)
    site.enqueue("gated", "job")
    machine = site.worker("--health-port", port, url=f"{proxy.url}?timeout=0.5")
    eventually(lambda: probe(port, "/ready")[0] == 200, PATIENCE)
    assert probe(port, "/other")[0] == 404
    with proxy.outage():
        eventually(lambda: "not available" in probe(port, "/ready")[1])
        assert (probe(port, "/ready")[0], probe(port, "/live")[0]) == (503, 200)
    eventually(lambda: probe(port, "/ready")[0] == 200)
    machine.process.terminate()
    eventually(lambda: probe(port, "/ready") == (503, "it is shutting down"))
    assert probe(port, "/live")[0] == 200


def test_a_health_port_that_is_taken_is_explained(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        machine = site.worker("--health-port", taken.getsockname()[1])
        assert machine.process.wait(PATIENCE) != 0
    assert "Cannot serve health probes" in machine.output()
    assert "Traceback" not in machine.output()


def test_a_burst_draws_its_progress_on_a_terminal(site):
    site.naps(40)
    screen, terminal = pty.openpty()
    machine = site.worker("--burst", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
        while data := reader.read(4096):
            shown += data
    assert machine.process.wait(PATIENCE) == 0
    assert b"40/40" in shown
