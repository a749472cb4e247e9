"""No-op jobs through a cluster of four threads, beside the standard library's ways."""

import argparse
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import figure, medians, print_table, rate
from benchmarks.rows import Row, print_rows
from treadle.threads import Cluster, by_key, least_loaded

THREADS = 4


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    jobs = parser.parse_args().jobs
    rates = medians({name: partial(rate, jobs, partial(run, jobs)) for name, run in (OURS | PEERS).items()})
    print_table(["", "jobs/s"], ([name, figure(value)] for name, value in rates.items()))
    best = max(PEERS, key=rates.get)
    print_rows([Row("Cluster of 4, no-op jobs/s", rates["Cluster"], best, rates[best], 2)])


if __name__ == "__main__":
    main()
