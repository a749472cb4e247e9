"""Workers and clusters, on real threads."""

import queue
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from treadle.model.errors import InvalidOption
from treadle.threads import Cluster, QueueFull, Worker, WrongStatus, by_key, least_loaded

pools = pytest.mark.parametrize("make", [Worker, partial(Cluster, 1)], ids=["worker", "cluster"])


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Gate:
    """A job function that holds the job "hold" until opened."""

    def __init__(self):
        self.entered, self.opened, self.done = threading.Event(), threading.Event(), []

    def __call__(self, job):
        if job == "hold":
            self.entered.set()
            self.opened.wait(20)
        self.done.append(job)

    def hold(self, pool):
        pool.add_job("hold")
        assert self.entered.wait(20)


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


@pytest.fixture
def aside():
    with ThreadPoolExecutor(8) as executor:
        yield executor.submit


@pools
def test_jobs_run_in_order_across_restarts(make):
    done = []
    pool = make(done.append, queue_size=2)
    pool.add_job(None)
    for _ in range(2):
        with pool:
            for job in range(50):
                pool.add_job(job)
        assert pool.status == "shutdown"
    assert done == [None, *range(50), *range(50)]


def test_statuses(gate, aside):
    worker = Worker(gate)
    assert worker.status == "shutdown"
    assert worker.start().join()
    assert worker.status == "idle"
    gate.hold(worker)
    worker.add_job(1)
    assert (worker.status, worker.queue_count, worker.load) == ("running", 1, 2)
    assert not worker.join(timeout=0.01)
    stopping = aside(worker.stop)
    until(lambda: worker.status == "shutting")
    for refused in (partial(worker.add_job, 2), worker.start):
        with pytest.raises(WrongStatus):
            refused()
    gate.opened.set()
    assert stopping.result().status == "shutdown"
    assert gate.done == ["hold", 1]


@pools
def test_calls_that_make_no_sense_now_are_refused(make):
    pool = make(id)
    pool.add_job(1)
    with pytest.raises(WrongStatus, match="before join"):
        pool.join()
    with pool, pytest.raises(WrongStatus, match="Already started"):
        pool.start()
    with pytest.raises(WrongStatus, match="stopped"):
        pool.add_job(2)


@pools
@pytest.mark.parametrize("restart_in_job", [False, True])
def test_kill_keeps_queued_jobs_for_a_restart(make, gate, restart_in_job):
    pool = make(gate).start()
    gate.hold(pool)
    pool.add_job(1)
    assert pool.kill().status == "shutdown"
    if restart_in_job:
        assert not pool.start().join(timeout=0.02)
        assert gate.done == []
        gate.opened.set()
    else:
        gate.opened.set()
        pool.join()
        assert (gate.done, pool.queue_count) == (["hold"], 1)
        pool.start()
    pool.stop()
    assert gate.done == ["hold", 1]


@pytest.mark.parametrize("options", [{"block": False}, {"timeout": 0.01}])
def test_a_cluster_is_full_when_every_queue_is(options):
    cluster = Cluster(4, id, queue_size=3)
    for job in range(12):
        cluster.add_job(job, **options)
    with pytest.raises(queue.Full, match="not added"):
        cluster.add_job(12, **options)
    assert cluster.workers[1].next_job() == (1, True)
    assert [cluster.next_job() for _ in range(3)] == [(0, True), (4, True), (8, True)]
    assert cluster.queue_count == 8


@pools
def test_a_blocked_caller_gets_room_or_an_error(make, aside):
    pool = make(id, queue_size=1)
    pool.add_job(1)
    second = aside(pool.add_job, 2)
    assert pool.next_job() == (1, True)
    second.result()
    third = aside(pool.add_job, 3)
    pool.kill()
    assert isinstance(third.exception(), WrongStatus)
    assert [pool.next_job(), pool.next_job()] == [(2, True), (None, False)]


def test_a_slow_job_does_not_stall_the_cluster(gate):
    with Cluster(2, gate, queue_size=2) as cluster:
        gate.hold(cluster)
        for job in range(100):
            cluster.add_job(job, timeout=20)
        until(lambda: len(gate.done) == 98)
        assert cluster.status == "running"
        gate.opened.set()


def test_least_loaded_counts_the_job_in_hand(gate):
    with Cluster(2, gate, scheduler=least_loaded) as cluster:
        gate.hold(cluster)
        cluster.add_job(1)
        until(lambda: gate.done == [1])
        gate.opened.set()


def test_by_key_keeps_a_key_on_one_thread_in_order():
    seen = {key: [] for key in range(0, 64, 4)}

    def note(job):
        seen[job[0]].append((job[1], threading.get_ident()))

    with Cluster(4, note, queue_size=2, scheduler=by_key(lambda job: job[0])) as cluster:
        for number in range(30):
            for key in seen:
                cluster.add_job((key, number))
    assert all(rows == [(number, rows[0][1]) for number in range(30)] for rows in seen.values())
    assert len({rows[0][1] for rows in seen.values()}) > 1


@pytest.mark.parametrize("on_error", [None, lambda job, error: 1 / 0])
def test_an_error_is_logged_and_the_worker_carries_on(on_error, caplog):
    done = []
    with Worker(lambda job: job(), on_error=on_error) as worker:
        worker.add_job(partial(sys.exit, "out of paper"))
        worker.add_job(partial(done.append, 1))
    assert done == [1]
    assert "SystemExit: out of paper" in caplog.text


def test_a_job_cannot_wait_for_itself():
    errors = []
    worker = Worker(lambda job: job(), queue_size=1, on_error=lambda job, error: errors.append(type(error)))
    with worker:
        for job in (worker.join, lambda: [worker.add_job(int), worker.add_job(int)], worker.stop):
            worker.add_job(job)
            worker.join()
        assert worker.status == "shutdown"
    assert errors == [WrongStatus, QueueFull]


def test_jobs_that_fill_their_own_cluster_get_an_error_not_a_deadlock():
    errors = []

    def branch(depth):
        for _ in range(3 if depth else 0):
            cluster.add_job(depth - 1)

    with Cluster(3, branch, queue_size=1, on_error=lambda job, error: errors.append(type(error))) as cluster:
        cluster.add_job(6)
        assert cluster.join(timeout=20)
    assert set(errors) == {QueueFull}


@pytest.mark.parametrize("seed", range(6))
def test_every_accepted_job_runs_once_through_stops_and_kills(seed, aside, request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    dice, done = random.Random(seed), []
    size = dice.choice([1, 3, 128])
    cluster = Cluster(3, done.append, size, [None, least_loaded, by_key(int)][seed % 3]).start()

    def produce(jobs):
        accepted = []
        for job in jobs:
            try:
                cluster.add_job(job)
                accepted.append(job)
            except WrongStatus:
                time.sleep(0)
            assert all(worker.queue_count <= size for worker in cluster.workers)
        return accepted

    producers = [aside(produce, range(first, 3000, 3)) for first in range(3)]
    while not all(producer.done() for producer in producers):
        if (taken := cluster.next_job())[1]:
            done.append(taken[0])
        dice.choice([cluster.stop, cluster.kill])().start()
        time.sleep(dice.random() / 500)
    cluster.stop()
    assert done
    assert sorted(done) == sorted(job for producer in producers for job in producer.result())


def test_queued_jobs_finish_when_the_program_ends():
    program = """
import time
from treadle.threads import Worker
last = Worker(print).start()
first = Worker(lambda job: (time.sleep(0.02), last.add_job(job))).start()
for job in range(3):
    first.add_job(job)
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60).split() == [b"0", b"1", b"2"]


async def coroutine(job):
    pass


@pytest.mark.parametrize(
    "call",
    [
        lambda: Worker(None),
        lambda: Worker(coroutine),
        lambda: Worker(id, queue_size=0),
        lambda: Worker(id).add_job(1, timeout=-1),
        lambda: Cluster(0, id),
        lambda: Cluster(2, id, scheduler="random"),
        lambda: Cluster(2, id, scheduler=lambda workers, job: True).add_job(1),
        lambda: Cluster(2, id, scheduler=lambda workers, job: Worker(id)).add_job(1),
        lambda: by_key("account"),
    ],
)
def test_bad_options(call):
    with pytest.raises(InvalidOption):
        call()
