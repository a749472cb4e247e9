"""No-op jobs through a cluster of four threads, beside the standard library's ways."""

import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.cases import NO_ENGINE, Case, Plan, apart
from benchmarks.harness import medians, rate
from benchmarks.rows import Row
from treadle.threads import Cluster, by_key, least_loaded

THREADS, JOBS = 4, 100_000


def nothing(job):
    pass


def cluster(jobs, **options):
    with Cluster(THREADS, nothing, **options) as pool:
        for job in range(jobs):
            pool.add_job(job)


def executor(jobs):
    with ThreadPoolExecutor(THREADS) as pool:
        for job in range(jobs):
            pool.submit(nothing, job)


def queues(jobs, size):
    def consume(inbox):
        while (job := inbox.get()) is not None:
            nothing(job)

    inboxes = [queue.Queue(size) for _ in range(THREADS)]
    threads = [threading.Thread(target=consume, args=(inbox,)) for inbox in inboxes]
    for thread in threads:
        thread.start()
    for job in range(jobs):
        inboxes[job % THREADS].put(job)
    for inbox, thread in zip(inboxes, threads, strict=True):
        inbox.put(None)
        thread.join()


PEERS = {
    "ThreadPoolExecutor": executor,
    "four Queues of 128": partial(queues, size=128),
    "four unbounded Queues": partial(queues, size=0),
}
OURS = {
    "Cluster": cluster,
    "Cluster, by_key": partial(cluster, scheduler=by_key(int)),
    "Cluster, least_loaded": partial(cluster, scheduler=least_loaded),
}


def no_op_jobs(plan: Plan) -> Iterator[Row]:
    trials = {name: partial(rate, JOBS, partial(run, JOBS)) for name, run in (OURS | PEERS).items()}
    rates = medians(trials, plan.rounds)
    best, peers = max(PEERS, key=rates.get), {name: rates[name] for name in PEERS}
    for name in OURS:
        yield Row(
            f"{name}, jobs/s", rates[name], best, rates[best], 2 if name == "Cluster" else None, peers=peers
        )


CASES = apart(Case("cluster", no_op_jobs, NO_ENGINE))
