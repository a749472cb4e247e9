"""Workers that die, freeze or are killed by their own jobs."""

import os
import random
import signal
import sys
import time

import pytest

from tests.faults.sites import LEASE, PATIENCE, is_gone, outcomes
from tests.support import eventually


def test_a_killed_process_gives_up_its_job_without_waiting_for_the_lease(each_site):
    site = each_site
    job = site.enqueue("gated", "job")
    site.worker("--lease", 600)
    os.kill(site.saw("start", "job").pid, signal.SIGKILL)
    site.saw("start", "job", times=2)
    site.open("job")
    assert job.result(PATIENCE) == 2
    info = job.info()
    assert (outcomes(job), info.failures, info.crashes) == (["lost", "completed"], 0, 1)
    assert "SIGKILL" in info.history[0].error


def test_any_worker_recovers_the_jobs_of_dead_machines(each_site):
    site = each_site
    jobs = [site.enqueue("gated", "job") for _ in range(4)]
    machines = [site.worker("-c", 2), site.bare_worker(2)]
    site.saw("start", "job", times=4)
    for machine in machines:
        machine.kill()
    site.open("job")
    site.bare_worker()
    site.settles_at(completed=4)
    assert [outcomes(job) for job in jobs] == [["lost", "completed"]] * 4


def test_a_burst_waits_for_a_dead_workers_jobs(site):
    job = site.enqueue("gated", "job")
    machine = site.bare_worker(lease=2)
    site.saw("start", "job")
    machine.kill()
    site.open("job")
    assert site.worker("--burst").process.wait(PATIENCE) == 0
    assert job.info().state == "completed"


def test_signals_at_random_moments_orphan_no_job(each_site):
    site, chance = each_site, random.Random(2)
    site.naps(2000, 0.002)
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        before, machine = site.starts(), site.bare_worker(4)
        site.saw("start", times=min(2000, before + chance.randint(1, 200)))
        machine.process.send_signal(number)
        machine.process.wait(PATIENCE)
    site.bare_worker()
    site.settles_at(completed=2000)
    assert len({line.subject for line in site.ledger.lines("end")}) == 2000


def test_a_worker_that_wakes_after_its_lease_is_told_to_stop_and_not_believed(each_site):
    site = each_site
    finishing, told = site.enqueue("nap", "finishing", 1), site.enqueue("obliging", "told")
    sleeper = site.bare_worker()
    site.saw("start", times=2)
    with site.paused(sleeper):
        site.bare_worker()
        site.saw("start", "told", times=2)
        recorded = finishing.result(PATIENCE)
    assert site.saw("told", "told").machine == sleeper.name
    site.saw("end", "finishing", times=recorded)
    assert told.info().state == "processing"
    site.open("told")
    assert (told.result(PATIENCE), finishing.result()) == (2, recorded)
    site.settles_at(completed=2)


def test_a_suspended_process_is_replaced(site):
    job = site.enqueue("gated", "job")
    site.worker()
    frozen = site.saw("start", "job").pid
    os.kill(frozen, signal.SIGSTOP)
    site.saw("start", "job", times=2)
    site.open("job")
    assert job.result(PATIENCE) == 2
    eventually(lambda: is_gone(frozen))


def test_a_job_that_kills_its_process_fails_alone(each_site):
    site = each_site
    poison = site.enqueue("poison", "poison")
    site.naps(100, 0.03)
    site.worker("-c", 4)
    site.settles_at(completed=100, failed=1)
    info = poison.info()
    assert (info.state, info.crashes, info.failures, site.starts("poison")) == ("failed", 3, 0, 3)
    assert "SIGKILL" in info.error
    assert [line.subject for line in site.ledger.lines("failed")] == ["JobCrashed"]


@pytest.mark.parametrize("task", ["gated", "isolated"])
def test_processes_end_with_their_supervisor_and_hand_back_their_jobs(site, task):
    job = site.enqueue(task, "job")
    machine = site.worker("--lease", 600)
    pids = [site.saw("start", "job").pid, *(child.pid for child in machine.children())]
    machine.process.kill()
    eventually(lambda: all(map(is_gone, pids)))
    assert (job.info().state, outcomes(job)) == ("pending", ["interrupted"])


def test_an_isolated_job_ends_with_its_worker(site):
    if sys.platform == "linux":
        site.enqueue("hold_gil_isolated", "job", 600)
    else:
        site.enqueue("isolated", "job")
    machine = site.worker()
    pid = site.saw("start", "job").pid
    machine.children()[0].kill()
    eventually(lambda: is_gone(pid))


def test_a_process_that_keeps_dying_is_restarted_ever_more_slowly(site):
    (site.folder / "dying.py").write_text(
        "import os\nfrom tests.faults.jobs import app\n@app.lifespan\ndef die():\n    os._exit(3)\n    yield\n"
    )
    machine = site.worker(target="dying:app")
    sixth, seventh = site.saw("up", times=6), site.saw("up", times=7)
    assert seventh.time - sixth.time >= 0.8
    assert "exited with code 3" in machine.output()


def test_an_app_that_cannot_start_ends_the_command(site):
    (site.folder / "broken.py").write_text(
        "from tests.faults.jobs import app\n@app.lifespan\ndef fail():\n    raise OSError('no model')\n    yield\n"
    )
    machine = site.worker(target="broken:app")
    assert machine.process.wait(PATIENCE) == 1
    assert "no model" in machine.output()


def test_a_new_task_waits_for_a_worker_that_knows_it(each_site):
    site = each_site
    job = site.enqueue("novelty", "job", priority=9)
    site.bare_worker()
    assert site.enqueue("nap", "behind").result(PATIENCE) == 1
    assert site.app.queues()[0].unserved == {"novelty": 1}
    listing = site.python("-m", "treadle", "queues", "--url", site.url, "--namespace", site.namespace)
    listing.process.wait(PATIENCE)
    assert "novelty" in listing.output()

    new = site.bare_worker(env={"NEW_RELEASE": "1"})
    site.saw("start", "job")
    new.kill()
    eventually(lambda: job.info().state == "pending", PATIENCE)  # recovered by the worker that cannot run it
    site.open("job")
    site.bare_worker(env={"NEW_RELEASE": "1"})
    assert job.result(PATIENCE) == 2
    assert job.info().failures == 0


def test_a_task_that_nobody_knows_keeps_no_worker_busy(site):
    server = site.server()
    site.use(server.url).enqueue("novelty", "job")
    site.bare_worker(lease=10)
    site.enqueue("nap", "behind").result(PATIENCE)
    server.admin.config_resetstat()
    began = time.monotonic()
    time.sleep(LEASE)
    calls = server.admin.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]
    assert calls < 20 * (time.monotonic() - began)
