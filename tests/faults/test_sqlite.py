"""One SQLite file under contention, long readers and a bad disk."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import apsw
import psutil
import pytest

import treadle
from tests.faults.sites import LEASE, PATIENCE
from tests.support import drain, eventually
from treadle.engines.sqlite import database


@pytest.fixture
def outsider(site):
    """Another program's connection to the file."""
    site.app.queues()
    with contextlib.closing(apsw.Connection(str(site.folder / "treadle.db"))) as connection:
        connection.set_busy_timeout(PATIENCE * 1000)
        yield connection


def test_many_processes_create_and_share_one_file(site):
    code = (
        "from tests.faults.jobs import *\nnote('waiting')\nwhile not is_open('start'): time.sleep(0.001)\n"
        "with app.worker():\n"
        "    jobs = [nap.enqueue(app.store.incr('count')) for _ in range(100)]\n"
        "    assert {job.result(60) for job in jobs} == {1}"
    )
    machines = [site.python("-c", code) for _ in range(8)]
    site.saw("waiting", times=8)
    site.open("start")
    assert [(machine.process.wait(60), machine.output()) for machine in machines] == [(0, "")] * 8
    assert sorted(int(line.subject) for line in site.ledger.lines("start")) == list(range(1, 801))


def test_a_lock_held_past_the_lease_delays_everyone_and_reruns_nothing(site, outsider):
    jobs = [site.enqueue("gated", "job") for _ in range(2)]
    site.worker("-c", 1)
    site.bare_worker(1, url=f"{site.url}?timeout=0.3")
    site.saw("start", times=2)

    async def while_locked():
        outsider.execute("BEGIN IMMEDIATE")
        patient = asyncio.create_task(site.app.task_named("nap").aenqueue("patient"))
        with pytest.raises(treadle.StoreUnavailable, match="locked"):
            await site.connect(f"{site.url}?timeout=0.2").task_named("nap").aenqueue("hasty")
        await asyncio.sleep(2 * LEASE)
        assert not patient.done()
        assert site.counts() == {"processing": 2}
        outsider.execute("COMMIT")
        return await patient

    jobs.append(asyncio.run(while_locked()))
    time.sleep(2 * LEASE)
    site.open("job")
    assert [job.result(PATIENCE) for job in jobs] == [1, 1, 1]
    assert site.starts() == 3


def test_the_write_lock_is_never_held_while_python_runs(site, outsider):
    """If it were, one job that takes the GIL at that moment would lock every process out."""
    code = (
        "from tests.faults.jobs import *\n"
        "with app.worker(lease=600):\n"
        "    nap.enqueue_many([('nap', 0.001)] * 20_000)\n"
        "    for turn in range(10):\n"
        "        time.sleep(0.01)\n"
        "        note('holding')\n"
        "        ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)\n"
    )
    machine = site.python("-c", code, stdin=-1, bufsize=0)
    with machine.process.stdin as keyboard:
        for turn in range(10):
            site.saw("holding", times=turn + 1)
            time.sleep(0.02)
            outsider.execute("BEGIN IMMEDIATE; COMMIT")
            keyboard.write(b".")


def test_the_log_stays_bounded_and_shrinks_after_a_long_reader(site, outsider, monkeypatch):
    monkeypatch.setattr(database, "WAL_LIMIT", limit := 8 * 2**20)
    app, log = site.connect(f"{site.url}?sync=normal"), site.folder / "treadle.db-wal"
    echo = app.task(name="echo")(lambda value: None)

    def churn():
        echo.map(["x" * 4000] * 250)
        drain(app)
        return log.stat().st_size

    churn()
    half_read = iter(app.jobs())
    next(half_read)
    assert max(churn() for _ in range(12)) < 2 * limit
    outsider.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
    eventually(lambda: churn() > 2 * limit, PATIENCE)
    outsider.execute("COMMIT")
    eventually(lambda: churn() < limit, PATIENCE)


def test_a_full_database_refuses_jobs_and_loses_none(site):
    echo, jobs = site.app.task(name="echo")(lambda value: len(value)), []
    channel = site.app.client.engine.database.durable
    channel.use(lambda connection: connection.pragma("max_page_count", 200))  # SQLite's own "disk is full"
    with pytest.raises(treadle.StoreFull, match="full"):
        while True:
            jobs.append(echo.enqueue("x" * 10_000))
    drain(site.app)
    assert site.counts() == {"completed": len(jobs)}
    site.app.queue().purge("completed")
    assert echo.enqueue("x" * 10_000).created


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can limit another process")
def test_a_worker_that_cannot_write_keeps_its_results_until_it_can(site, outsider):
    job = site.enqueue("gated", "job")
    machine = site.bare_worker()
    site.saw("start")
    process, room = psutil.Process(machine.process.pid), psutil.RLIM_INFINITY
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, room))  # enough for its log and the ledger
    site.open("job")
    site.saw("end")
    eventually(lambda: "keeps trying" in machine.output())
    process.rlimit(psutil.RLIMIT_FSIZE, (room, room))
    assert (job.result(PATIENCE), site.starts()) == (1, 1)
    assert outsider.pragma("integrity_check") == "ok"


@pytest.mark.parametrize(("kind", "linked"), [("nfs4", False), ("cifs", True), ("fuse.sshfs", False)])
def test_a_network_file_system_is_refused(bare_site, tmp_path, monkeypatch, kind, linked):
    (share := tmp_path / "share").mkdir()
    (tmp_path / "link").symlink_to(share)
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(share), fstype=kind),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with pytest.raises(treadle.StoreError, match=r"network file system.*Redis"):
        bare_site.connect(f"sqlite:///{tmp_path}/{'link' if linked else 'share'}/jobs.db").queues()
    assert not list(share.iterdir())
    assert bare_site.connect(f"sqlite:///{tmp_path}/share.db").queues() == []
