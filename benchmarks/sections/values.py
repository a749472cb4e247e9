"""What a large numpy array costs beside the same amount of bytes, from the enqueue until the task has it."""

import queue
import time
from collections.abc import Iterator
from functools import partial

import numpy

import treadle
from benchmarks.cases import ENGINES, Case, Plan, apart
from benchmarks.harness import empty_store, medians
from benchmarks.rows import Row

SIZE = 10 * 2**20
JOBS_A_ROUND = 10


def arrays(plan: Plan) -> Iterator[Row]:
    array = numpy.random.default_rng(0).random(SIZE // 8).reshape(1024, -1)
    arrivals = queue.SimpleQueue()
    with empty_store(plan.engine) as url:
        app = treadle.App(url)

        @app.task
        def receive(value):
            arrivals.put((time.perf_counter(), memoryview(value).nbytes))

        def milliseconds(value):
            began = time.perf_counter()
            job = receive.enqueue(value)
            arrived, size = arrivals.get(timeout=60)
            assert size == SIZE
            job.result(timeout=60)
            job.delete()
            return (arrived - began) * 1000

        trials = {"array": partial(milliseconds, array), "bytes": partial(milliseconds, array.tobytes())}
        with app.worker():
            took = medians(trials, plan.rounds * JOBS_A_ROUND)
        app.close()
    yield Row("a 10 MiB array, enqueue to task, ms", took["array"], "bytes", took["bytes"], 1.3, at_most=True)


CASES = apart(Case("arrays", arrays, ENGINES))
