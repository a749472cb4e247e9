"""Whatever a job's code does under `treadle worker`, only its own attempt ends, once, and it is counted."""

import signal

import psutil
import pytest

from benchmarks.chaos import hostile
from benchmarks.chaos.processes import free_port
from tests.faults.sites import PATIENCE, is_gone, outcomes, probe
from tests.ingest.file_server import FileServer
from tests.support import eventually

PLAIN_WAYS = ["thread", "isolated", "batch"]
ASYNC_WAYS = ["coroutine", "decorated", "isolated_coroutine", "async_batch"]
WAYS = PLAIN_WAYS + ASYNC_WAYS
FAILED, POSTPONED = ("failed", ["failed"]), ("scheduled", ["postponed"])
ENDINGS = {
    "return": ("completed", ["completed"]),
    "fail": FAILED,
    "fail-in-a-group": FAILED,
    "retry": POSTPONED,
    "retry-in-a-group": POSTPONED,
    "error-beside-a-retry": FAILED,
}


def start_worker(site, *flags, **options):
    return site.worker("--lease", 10, *flags, target="tests.faults.hostile_jobs:app", **options)


def hook_calls(site):
    return sorted(line.subject for line in site.ledger.lines("failed"))


def programs(site, count):
    """The ids of the programs that jobs have started, once there are that many."""
    file = site.folder / "pids"
    eventually(lambda: file.exists() and len(file.read_text().split()) >= count, PATIENCE)
    return list(map(int, file.read_text().split()))


def is_idle(site):
    return not {"pending", "processing"} & site.counts().keys()


def assert_ends_cleanly(worker, port):
    """The worker is healthy, has never replaced its process, and leaves no process behind."""
    eventually(lambda: probe(port, "/ready") == (200, ""), PATIENCE)
    family = psutil.Process(worker.process.pid).children(recursive=True)
    worker.process.terminate()
    assert worker.process.wait(PATIENCE) == 0
    assert "Replacing" not in worker.output() and "Worker process" not in worker.output()
    eventually(lambda: all(is_gone(process.pid) for process in family))


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_ending(site, way):
    expected = ENDINGS | dict.fromkeys(hostile.PLAIN if way in PLAIN_WAYS else hostile.ASYNC, FAILED)
    worker, jobs = start_worker(site, "--health-port", port := free_port()), {}
    for how, (state, _) in expected.items():
        if "batch" in way:  # A batch that is postponed is postponed whole, so that kind gets no bystander.
            eventually(lambda: is_idle(site), PATIENCE)
            jobs[how], *_ = site.app.task_named(way).map([how] + ["bystander"] * (state != "scheduled"))
        else:
            jobs[how] = site.enqueue(way, how)
    eventually(lambda: is_idle(site), PATIENCE)
    assert {how: (job.info().state, outcomes(job)) for how, job in jobs.items()} == expected
    assert hook_calls(site) == sorted(job.id for how, job in jobs.items() if expected[how] == FAILED)
    assert site.counts()["failed"] == list(expected.values()).count(FAILED)
    assert jobs["fork-and-exit"].info().error == "ChildProcessError: exit code 7"
    assert jobs["terminate-a-fork"].info().error == "ChildProcessError: SIGTERM"
    assert jobs["error-beside-a-retry"].info().error == "ValueError: real"
    assert_ends_cleanly(worker, port)


@pytest.mark.parametrize("how", ["timeout", "cancel", "shutdown"])
def test_every_way_of_being_stopped(site, how):
    jobs = [site.enqueue(way, "wait", timeout=1 if how == "timeout" else None) for way in WAYS]
    # The hook takes longer than a job is given to stop, which must not make the job look stuck.
    worker = start_worker(site, "--health-port", port := free_port(), "--grace", 0, env={"HOOK_TAKES": "1.5"})
    site.saw("start", times=len(jobs))
    if how == "cancel":
        assert all(job.cancel() for job in jobs)
    elif how == "shutdown":
        assert_ends_cleanly(worker, port)
    state = {"timeout": "failed", "cancel": "cancelled", "shutdown": "pending"}[how]
    site.settles_at(**{state: len(jobs)})
    site.saw("tidied", times=len(jobs))
    assert [outcomes(job) for job in jobs] == [["timed_out" if how == "timeout" else "interrupted"]] * len(
        jobs
    )
    if how != "shutdown":
        assert_ends_cleanly(worker, port)
    assert hook_calls(site) == sorted(job.id for job in jobs if how == "timeout")
    assert site.starts() == len(jobs)


@pytest.mark.parametrize("how", ["timeout", "cancel", "shutdown"])
def test_stopping_an_isolated_job_ends_its_whole_process_tree(site, how):
    job = site.enqueue("start_programs", timeout=3 if how == "timeout" else None)
    worker = start_worker(site, "--grace", 0)
    pids = programs(site, 2)
    if how == "cancel":
        job.cancel()
    elif how == "shutdown":
        worker.process.terminate()
    site.saw("tidied")
    eventually(lambda: all(map(is_gone, pids)))


def test_an_isolated_jobs_process_group_dies_with_its_machine(site):
    site.enqueue("start_programs")
    worker = start_worker(site)
    pids = programs(site, 2)
    family = psutil.Process(worker.process.pid).children(recursive=True)
    worker.kill()
    try:
        eventually(lambda: sum(map(is_gone, pids)) == 1)  # The other had left the group, to be a daemon.
    finally:
        for process in family:
            if process.is_running():
                process.send_signal(signal.SIGKILL)


def test_a_crash_is_noticed_although_a_fork_of_the_job_lives(site):
    job = site.enqueue("crash_beside_a_fork")
    start_worker(site)
    site.settles_at(failed=1)
    assert outcomes(job) == ["lost"] * 3 and "SIGABRT" in job.info().error
    assert hook_calls(site) == [job.id]
    eventually(lambda: all(map(is_gone, programs(site, 1))))


def test_a_stuck_threads_program_ends_with_its_process(site):
    job = site.enqueue("run_program", timeout=0.5)
    start_worker(site)
    site.settles_at(failed=1)
    assert (outcomes(job), hook_calls(site)) == (["timed_out"], [job.id])
    eventually(lambda: all(map(is_gone, programs(site, 1))))


def test_a_job_that_blocks_the_loop_for_good_costs_its_neighbour_no_retry(site):
    neighbour = site.enqueue("wait_once")
    start_worker(site)
    site.saw("start", "neighbour")
    blocker = site.enqueue("block_the_loop", timeout=0.1)
    site.settles_at(failed=1, completed=1)
    assert (outcomes(blocker), outcomes(neighbour)) == (["timed_out"], ["interrupted", "completed"])
    assert hook_calls(site) == [blocker.id]


def test_an_isolated_child_that_grows_too_large_is_replaced(site):
    start_worker(site, "--max-memory", 200)
    first, same, large, later = (
        site.enqueue("grow_isolated", size).result(PATIENCE) for size in (0, 0, 250, 0)
    )
    assert first == same == large != later
    eventually(lambda: is_gone(large))


@pytest.mark.parametrize("task", ["talk", "talk_isolated"])
def test_prints_reach_standard_output_at_once(site, task):
    with (site.folder / "stdout").open("w") as stdout:
        start_worker(site, stdout=stdout)
    site.enqueue(task, "still running", 600)
    eventually(lambda: "still running" in (site.folder / "stdout").read_text(), PATIENCE)


def test_failures_are_logged_after_logging_is_configured(site):
    site.enqueue("configure_logging")
    worker = start_worker(site)
    eventually(lambda: "after dictConfig" in worker.output(), PATIENCE)


@pytest.mark.parametrize(("suffix", "processes"), [("", 1), ("_isolated", 2)])
def test_a_process_starts_and_exits_as_a_plain_program_does(site, suffix, processes):
    method = site.enqueue(f"start_method{suffix}")
    site.enqueue(f"leave_a_thread{suffix}")
    assert start_worker(site, "--burst", "-c", 1).process.wait(PATIENCE) == 0
    assert method.result(0) is None
    assert (len(site.ledger.lines("thread-ended")), len(site.ledger.lines("atexit"))) == (1, processes)


@pytest.mark.parametrize("wander", ["wander", "wander_isolated"])
def test_a_job_that_changes_the_working_directory_makes_no_second_store(site, wander):
    later = site.app.task_named("hand_on_isolated").using(after=site.enqueue(wander)).enqueue()
    assert start_worker(site, "--burst", url="sqlite:///treadle.db").process.wait(PATIENCE) == 0
    assert site.counts() == {"completed": 3}
    assert later.result(0) == str(site.folder)
    assert not list((site.folder / "elsewhere").iterdir())


@pytest.mark.parametrize("task", ["await_another", "await_another_isolated"])
@pytest.mark.parametrize("flags", [(), ("--max-jobs", 1)], ids=["", "retiring"])
def test_jobs_that_wait_for_jobs_finish_on_one_slot(site, task, flags):
    start_worker(site, "-c", 1, *flags)
    assert site.enqueue(task, 2).result(PATIENCE) == 2


def test_a_fork_that_waits_for_a_result_runs_none_of_the_workers_jobs(site):
    for _ in range(3):
        site.app.task_named("thread").map(["return"] * 300)
        site.enqueue("wait_in_a_fork")
    last = site.app.task_named("thread").map(["return"] * 100)[-1]
    start_worker(site, "-c", 1)
    last.result(PATIENCE)
    eventually(lambda: len(site.ledger.lines("fork-ended")) == 3, PATIENCE)
    eventually(lambda: site.counts().get("completed") == 1003, PATIENCE)
    assert len(site.ledger.lines("start")) == 1000


def test_an_isolated_job_can_interrupt_itself(site):
    start_worker(site)
    job = site.enqueue("time_itself_out")
    assert (job.result(PATIENCE), outcomes(job)) == ("gave up", ["completed"])


def test_a_job_that_went_back_for_its_rate_is_not_one_of_max_jobs(site):
    start_worker(site, "--max-jobs", 1)
    jobs = [site.enqueue("talk_at_a_rate", "hello") for _ in range(2)]
    assert [job.result(PATIENCE) for job in jobs] == [None, None]


def test_isolated_children_start_while_another_job_forks(site):
    site.enqueue("keep_forking", 0.3)
    jobs = [site.enqueue("talk_isolated", "hello", 0.5) for _ in range(6)]
    start_worker(site)
    assert [job.result(PATIENCE) for job in jobs] == [None] * 6


def test_an_isolated_jobs_alarm_spares_the_next_job(site):
    jobs = [site.enqueue("leave_an_alarm"), site.enqueue("talk_isolated", "hello", 1)]
    start_worker(site, "-c", 1)
    assert [job.result(PATIENCE) for job in jobs] == [None, None]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_costs_no_retry(site, number):
    job, worker = site.enqueue("run_checked_program"), start_worker(site)
    programs(site, 1)
    worker.signal_all(number)
    assert worker.process.wait(PATIENCE) == 0
    assert (job.info().state, outcomes(job)) == ("pending", ["interrupted"])


def test_a_dead_processs_programs_end_before_its_jobs_run_again(site):
    site.enqueue("run_program")
    start_worker(site)
    (first,) = programs(site, 1)
    psutil.Process(first).parent().kill()
    programs(site, 2)
    assert is_gone(first)


def test_a_wait_in_a_jobs_thread_lends_the_slot_or_is_warned_of(site):
    worker = start_worker(site, "-c", 1)
    site.enqueue("wait_in_a_thread", True).result(PATIENCE)
    site.enqueue("wait_in_a_thread", False)
    eventually(lambda: "Every slot is taken" in worker.output(), PATIENCE)


@pytest.mark.parametrize("task", ["use_a_pool", "use_a_pool_isolated"])
def test_a_job_can_leave_a_process_pool(site, task):
    start_worker(site)
    assert site.enqueue(task).result(PATIENCE) == [1, 2]


@pytest.mark.parametrize("task", ["fetch", "fetch_isolated"])
def test_a_downloads_secrets_reach_neither_the_workers_log_nor_the_jobs(site, task):
    with FileServer(bytes(2_000_000)) as server:
        job = site.enqueue(task, server.url.replace("//", "//user:SECRET@") + "?X-Amz-Signature=SECRET")
        worker = start_worker(site, "--burst", "--log-level", "debug", env={"no_proxy": "127.0.0.1"})
        assert worker.process.wait(PATIENCE) == 0
    assert job.info().state == "completed"
    for log in (worker.output(), str(job.logs())):
        assert "fetching" in log and "SECRET" not in log
