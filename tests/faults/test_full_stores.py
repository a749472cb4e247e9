"""A full store refuses new jobs, but it drains, makes room and can be emptied."""

import subprocess
import sys
from pathlib import Path

import pytest
import redis

import treadle
from tests.support import drain
from treadle.client.room import KEEP_AFTER
from treadle.engines.ops import run
from treadle.engines.pipes import Offer
from treadle.moving import export_to


def on_a_small_disk(folder, *command):
    """The disk is mounted in a namespace of the command's own, which needs no privileges."""
    script = 'mount -t tmpfs -o size=16m tmpfs "$0" && cd "$0" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, *command]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has mount namespaces")
@pytest.mark.parametrize("then", ["drain", "purge"])
@pytest.mark.parametrize(
    ("filler", "size"), [("jobs", 10_000), ("jobs", 1_000_000), ("another program", 1000)]
)
def test_a_full_disk(tmp_path, filler, size, then):
    if (probe := on_a_small_disk(tmp_path, "true")).returncode:
        pytest.skip(f"this system allows no private mounts: {probe.stderr}")
    done = on_a_small_disk(
        tmp_path, sys.executable, Path(__file__).with_name("full_disk.py"), filler, size, then
    )
    assert done.stdout == "done\n", done.stderr
    assert ("oldest completed jobs were deleted" in done.stderr) == ((filler, then) == ("jobs", "drain"))


@pytest.fixture
def small(bare_site):
    """An app on a Redis that holds 4 MB."""
    return bare_site.use(bare_site.server("maxmemory 4mb").url).app


def fill(app):
    task, jobs = app.task_named("plain"), []
    with pytest.raises(treadle.StoreFull):
        while True:
            jobs += task.map(["x" * 1000] * 100)
    return jobs


@pytest.mark.parametrize("size", [10, 10_000])
def test_a_full_redis_saves_steps(small, size):
    charged = []

    @small.task(retries=0)
    def order(number):
        job = treadle.current_job()
        receipt = job.step("charge", lambda: charged.append(number) or "r" * size)
        job.sleep("cool off", 0.01)
        return len(receipt)

    jobs = order.map(range(20))
    fill(small)
    with small.worker():
        assert [job.result(20) for job in jobs] == [size] * 20
    assert sorted(charged) == list(range(20))


def test_the_oldest_completed_jobs_make_room(small, caplog):
    plain = small.task(name="plain")(lambda text: None)
    needed = plain.prepare("x" * 1000).then(small.task_named("later")).enqueue()
    jobs = fill(small)
    drain(small)
    assert len(plain.map(["x" * 1000] * 300)) == 300
    assert "oldest completed jobs were deleted" in caplog.text
    with pytest.raises(treadle.JobNotFound):
        jobs[0].info()
    assert jobs[-1].info().state == "completed"
    assert [job.state for job in needed.workflow()] == ["completed", "pending"]


def test_jobs_that_an_archive_has_yet_to_read_make_no_room(small):
    small.task(name="plain")(lambda text: None)
    small.private_store.set(KEEP_AFTER, 1)
    jobs = fill(small)
    drain(small)
    fill(small)
    assert small.queue().counts()["completed"] == len(jobs)


def test_a_full_redis_exports_its_staged_batches_and_stages_no_more(small, tmp_path):
    engine, pipe = small.client.engine, small.pipe("pipe")

    def stage(name):
        offer = Offer(name, pipe.key(name, "collector"), pipe.key(name, "processing"), [b"member"])
        return engine.priority_queues.stage(name, [b"item"]), engine.pipes.stage(
            small.pipe(name).settings.ref, [offer]
        )

    for name in ("pipe", "late"):
        small.priority_queue(name).push("item")
        pipe.add(name, "collector", "member")
    assert all(map(run, stage("pipe")))
    with redis.Redis.from_url(small.address) as server:
        server.config_set("maxmemory", 1)
    for refused in stage("late"):
        with pytest.raises(treadle.StoreFull):
            run(refused)
    counts = export_to(small, tmp_path / "export.jsonl")
    assert (counts["staged items"], counts["staged pipe claims"], counts["priority queue items"]) == (1, 1, 1)
    assert pipe.members("late") == ["member"]


def test_a_signal_whose_value_does_not_fit_leaves_nothing(bare_site):
    server = bare_site.server()
    app = bare_site.use(server.url).app
    job = app.task(name="waiter")(lambda: treadle.current_job().wait_for("go")).enqueue()
    job.signal("other")  # This loads the script.
    drain(app)
    with redis.Redis.from_url(server.url) as client:
        # Reading the value takes the server past its limit, and refusing it brings the server back.
        client.config_set("maxmemory", client.info("memory")["used_memory"] + 800_000)
        with pytest.raises(treadle.StoreFull):
            job.signal("go", b"x" * 500_000)
        client.config_set("maxmemory", 0)
    assert job.info().state == "scheduled"
    job.signal("go", "small")
    drain(app)
    assert job.result(0) == "small"
