"""With no fault, nothing runs twice, however long, late or greedy it is."""

import time

from tests.faults.sites import LEASE, PATIENCE


def test_long_late_and_blocking_jobs_run_once(each_site):
    site = each_site
    site.bare_worker()
    site.worker("--processes", 2)
    site.saw("up", times=3)
    enqueued = time.monotonic()
    late = site.enqueue("nap", "late", delay=3 * LEASE)
    assert late.info().worker is None
    site.enqueue("nap", "long", 3 * LEASE)
    site.enqueue("block_loop", "blocking", 3 * LEASE)
    site.enqueue("spin", "spinning")
    site.naps(10, LEASE)
    site.saw("end", "long")
    site.open("spinning")
    site.settles_at(completed=14)
    assert site.starts() == 14
    assert site.saw("start", "late").time >= enqueued + 3 * LEASE


def test_a_job_that_holds_the_gil_runs_once_under_a_supervisor(each_site):
    site = each_site
    site.worker("--processes", 2)
    site.saw("up", times=2)
    job = site.enqueue("hold_gil", "job", 3 * LEASE)
    job.result(PATIENCE)
    assert (site.starts(), job.info().attempts) == (1, 1)


def test_busy_workers_never_take_each_other_for_dead(each_site):
    site = each_site
    machine = site.worker("--processes", 4)
    site.saw("up", times=4)
    site.naps(10_000, 0.005)
    site.settles_at(completed=10_000)
    assert site.starts() == 10_000
    assert {line.attempt for line in site.ledger.lines("start")} == {1}
    assert "WARNING" not in machine.output()


def test_an_urgent_job_passes_a_backlog(each_site):
    site = each_site
    site.naps(5000, 0.002)
    site.bare_worker(1)
    site.saw("start", times=20)
    for name, delay in (("urgent", 0), ("delayed", 0.2)):
        site.enqueue("nap", name, priority=1, delay=delay)
        due, started = time.monotonic() + delay, site.saw("start", name).time
        assert len([line for line in site.ledger.lines("start") if due < line.time < started]) <= 30
    order = [int(line.subject[4:]) for line in site.ledger.lines("start") if line.subject.startswith("nap-")]
    assert order == sorted(order)


def test_the_stores_clock_decides_when_machines_disagree(bare_site, redis_url):
    site = bare_site.use(redis_url)
    skewed = (
        "import time; wall, wall_ns = time.time, time.time_ns\n"
        "time.time, time.time_ns = lambda: wall() + {0}, lambda: wall_ns() + {0} * 10**9\n"
        "from tests.faults.jobs import *\n"
    )
    for skew in (-300, 300):
        site.python("-c", skewed.format(skew) + f"app.worker(lease={LEASE}).run()")
    site.saw("up", times=2)
    produce = "note('sent'); app.store.set('k', 1, ttl=60); nap.using(delay=1).enqueue('job', 1.5)"
    site.python("-c", skewed.format(300) + produce)
    assert site.saw("start", "job").time >= site.saw("sent").time + 1
    site.settles_at(completed=1)
    assert site.starts() == 1
    assert 0 < site.app.store.ttl("k") <= 60


def test_a_worker_keeps_its_lease_while_it_reads_a_large_claim(bare_site):
    server = bare_site.server()
    site, proxy = bare_site.use(server.url), bare_site.proxy(server)
    running = site.enqueue("gated", "running")
    site.bare_worker(url=proxy.url, lease=2 * LEASE)
    site.saw("start", "running")
    with site.app.worker(["other"], lease=LEASE):  # It would take the jobs back.
        proxy.delay = 0.04  # for each 64 KiB, so that the transfer takes over two leases
        large = site.enqueue("nap", "large", headers={"padding": "x" * 8 * 2**20})
        assert large.result(2 * PATIENCE) == 1
        site.open("running")
        assert (running.result(PATIENCE), site.starts()) == (1, 2)
