"""Timeouts and cancels stop running code, with a supervisor and without."""

import threading

import pytest

import treadle
from benchmarks.chaos.processes import free_port
from tests.faults.sites import PATIENCE, is_gone, outcomes, probe
from tests.support import eventually

STOPPABLE = ("awaiting", "obliging", "isolated")


@pytest.mark.parametrize("supervised", [True, False])
def test_a_timeout_stops_the_job_and_spares_the_worker(site, supervised):
    jobs = [site.enqueue(task, task, timeout=0.5) for task in STOPPABLE]
    jobs.append(site.enqueue("hold_gil_isolated", "gil", 600, timeout=0.5))
    site.worker() if supervised else site.bare_worker()
    site.settles_at(failed=4)
    assert [outcomes(job) for job in jobs] == [["timed_out"]] * 4
    assert {line.subject for line in site.ledger.lines("told")} == {"awaiting", "obliging"}
    assert is_gone(site.saw("start", "isolated").pid) and is_gone(site.saw("start", "gil").pid)
    site.enqueue("nap", "after").result(PATIENCE)
    assert site.saw("start", "after").pid == site.saw("start", "obliging").pid


@pytest.mark.parametrize("supervised", [True, False])
def test_a_cancel_stops_the_job(each_site, supervised):
    site = each_site
    jobs = [site.enqueue(task, task) for task in STOPPABLE]
    site.worker() if supervised else site.bare_worker()
    site.saw("start", times=3)
    assert all(job.cancel() for job in jobs)
    site.saw("told", times=2)
    eventually(lambda: is_gone(site.saw("start", "isolated").pid))
    site.enqueue("nap", "after").result(PATIENCE)
    assert site.counts() == {"cancelled": 3, "completed": 1}
    assert site.starts() == 4


def test_a_supervisor_replaces_a_process_whose_threads_will_not_stop(site):
    neighbour = site.enqueue("gated", "neighbour")
    stuck = [site.enqueue("gated", "stuck", timeout=0.1) for _ in range(3)]
    site.worker("-c", 3)
    first = site.saw("start", "stuck").pid
    assert site.saw("start", "stuck", times=3).pid != first
    assert stuck[0].info().state == "processing"  # it is still running, so it must not run elsewhere
    site.open("neighbour")
    site.settles_at(failed=3, completed=1)
    assert neighbour.result() == 1
    assert [outcomes(job) for job in stuck] == [["timed_out"]] * 3
    eventually(lambda: all(is_gone(line.pid) for line in site.ledger.lines("start", "stuck")))


def test_a_cancelled_thread_that_will_not_stop_goes_with_its_process(site):
    job, port = site.enqueue("gated", "job"), free_port()
    site.worker("--health-port", port)
    pid = site.saw("start", "job").pid
    job.cancel()
    eventually(lambda: is_gone(pid))
    assert site.enqueue("nap", "after").result(PATIENCE) == 1
    eventually(lambda: probe(port, "/ready")[0] == 200)
    assert job.info().state == "cancelled"


def test_a_timeout_ends_a_job_that_holds_the_gil(site):
    job = site.enqueue("hold_gil", "job", 600, timeout=0.1)
    site.worker()
    with pytest.raises(treadle.JobFailed, match="timeout"):
        job.result(PATIENCE)
    eventually(lambda: all(is_gone(line.pid) for line in site.ledger.lines("start")))


def test_with_no_supervisor_stuck_threads_are_reported_and_their_slots_replaced(site):
    release = threading.Event()
    stuck = site.app.task(name="stuck", timeout=0.05, retries=0)(lambda: release.wait())
    quick = site.app.task(name="quick")(lambda: "ran")
    jobs = [stuck.enqueue() for _ in range(3)]
    with site.app.worker(concurrency=2) as worker:
        try:
            assert quick.enqueue().result(PATIENCE) == "ran"
            site.settles_at(failed=3, completed=1)
            assert sum("asked to stop" in problem for problem in worker.problems()) == 3
        finally:
            release.set()
        eventually(lambda: not worker.problems())
    assert [outcomes(job) for job in jobs] == [["timed_out"]] * 3
