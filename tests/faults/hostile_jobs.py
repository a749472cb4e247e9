"""An app with one task for each way of running a job. A job's argument says how it is to end."""

import _thread
import asyncio
import atexit
import contextvars
import logging.config
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import treadle
from benchmarks.chaos import hostile
from benchmarks.chaos.ledger import note

app = treadle.App(namespace=os.environ.get("NAMESPACE", "treadle"))
atexit.register(note, "atexit")
hoard = []


@app.on_failure
@hostile.passthrough
async def failed(job, error):
    await asyncio.sleep(float(os.environ.get("HOOK_TAKES", 0)))
    note("failed", job.id)


def _raise(error):
    raise error


def _in_groups(*errors):
    raise BaseExceptionGroup("outer", [BaseExceptionGroup("inner", errors)])


ENDINGS = {
    "return": lambda: None,
    "fail": lambda: _raise(treadle.Fail("for good")),
    "fail-in-a-group": lambda: _in_groups(treadle.Retry(delay=600), treadle.Fail("for good")),
    "retry": lambda: _raise(treadle.Retry(delay=600)),
    "retry-in-a-group": lambda: _in_groups(treadle.Retry(delay=1), treadle.Retry(delay=600)),
    "error-beside-a-retry": lambda: _in_groups(treadle.Retry(delay=600), ValueError("real")),
}


def plainly(how):
    job = treadle.current_job()
    note("start", job.id)
    if how != "wait":
        return (ENDINGS | hostile.PLAIN)[how]()
    try:
        while True:
            job.raise_if_cancelled()
            time.sleep(0.01)
    finally:
        note("tidied", job.id)


async def on_loop(how):
    job = treadle.current_job()
    note("start", job.id)
    if how != "wait":
        return await hostile.ASYNC[how]() if how in hostile.ASYNC else ENDINGS[how]()
    try:
        await asyncio.sleep(600)
    finally:
        note("tidied", job.id)


def batch(items):
    for how in items:
        if how != "bystander":
            plainly(how)


async def async_batch(items):
    for how in items:
        if how != "bystander":
            await on_loop(how)


def task(function, name=None, **options):
    return app.task(name=name or function.__name__, retries=0, **options)(function)


task(plainly, "thread")
task(on_loop, "coroutine")
task(hostile.passthrough(on_loop), "decorated")
task(plainly, "isolated", isolate=True, limit=treadle.Limit(running=2))
task(on_loop, "isolated_coroutine", isolate=True, limit=treadle.Limit(running=2))
app.batch_task(name="batch", retries=0, size=4, every=0)(batch)
app.batch_task(name="async_batch", retries=0, size=4, every=0)(async_batch)


def start_programs():
    """One program stays in the job's process group. The other leaves it, and loses its parent as the job tidies up."""
    script = "sleep 600 & echo $! >> pids; wait"
    subprocess.Popen(["sh", "-c", script])
    try:
        subprocess.run(["sh", "-c", script], start_new_session=True)
    finally:
        note("tidied")


def run_program():
    subprocess.run(["sh", "-c", "echo $$ >> pids; exec sleep 600"])


def crash_beside_a_fork():
    if not (pid := os.fork()):
        time.sleep(600)
    Path("pids").write_text(f"{pid}\n")
    os.abort()


def talk(text, seconds=0):
    print(text)
    time.sleep(seconds)


def grow(mebibytes):
    hoard.append(b"x" * mebibytes * 2**20)
    return os.getpid()


def wander():
    os.mkdir("elsewhere")  # noqa: PTH102
    os.chdir("elsewhere")


def hand_on():
    app.task_named("thread").enqueue("return")
    return str(Path.cwd())


def await_another(depth):
    name = treadle.current_job().task
    return 1 + app.task_named(name).enqueue(depth - 1).result(60) if depth else 0


def wait_in_a_fork():
    def wait():
        with suppress(TimeoutError):
            app.task_named("nobody").enqueue().result(0.2)
        note("fork-ended")

    fork = multiprocessing.get_context("fork").Process(target=wait)
    fork.start()
    fork.join()


def time_itself_out():
    threading.Timer(0.05, _thread.interrupt_main).start()
    try:
        while True:
            time.sleep(0.01)
    except KeyboardInterrupt:
        return "gave up"


def wait_in_a_thread(with_context):
    def wait():
        return app.task_named("thread").enqueue("return").result(60)

    with ThreadPoolExecutor() as pool:
        (pool.submit(contextvars.copy_context().run, wait) if with_context else pool.submit(wait)).result()


def run_checked_program():
    subprocess.run(["sh", "-c", "echo $$ >> pids; exec sleep 600"], check=True)


def leave_an_alarm():
    signal.signal(signal.SIGALRM, lambda *_: _raise(TimeoutError("too slow")))
    signal.setitimer(signal.ITIMER_REAL, 0.5)


def keep_forking(seconds):
    """Each fork lives on, as those of a process pool do."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        if not os.fork():
            time.sleep(600)
        time.sleep(0.005)


def use_a_pool():
    """Leaving the block terminates the pool's processes, one of which is still busy."""
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, (600,))
        return pool.map(abs, [-1, -2])


def fetch(url):
    logging.getLogger("shop").info("fetching")
    treadle.download(url, "file")


def start_method():
    return multiprocessing.get_start_method(allow_none=True)


def leave_a_thread():
    threading.Thread(target=lambda: (time.sleep(1), note("thread-ended"))).start()


def configure_logging():
    logging.config.dictConfig({"version": 1})
    raise ValueError("after dictConfig")


for function in (talk, wander, hand_on, await_another, start_method, leave_a_thread, run_program):
    task(function)
for function in (talk, wander, hand_on, await_another, start_method, leave_a_thread, grow):
    task(function, f"{function.__name__}_isolated", isolate=True)
task(talk, "talk_at_a_rate", isolate=True, limit=treadle.Limit(rate="10/m"))
task(time_itself_out, isolate=True)
for function in (use_a_pool, fetch):
    task(function)
    task(function, f"{function.__name__}_isolated", isolate=True)
task(wait_in_a_fork)
task(run_checked_program)
task(wait_in_a_thread)
task(leave_an_alarm, isolate=True)
task(keep_forking)
task(start_programs, isolate=True)
task(crash_beside_a_fork, isolate=True)
task(configure_logging)


@task
async def block_the_loop():
    time.sleep(600)


@task
async def wait_once():
    if treadle.current_job().attempt == 1:
        note("start", "neighbour")
        await asyncio.sleep(600)
