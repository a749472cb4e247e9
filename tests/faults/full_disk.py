"""A program that fills the small disk that it is started on, and then drains and empties its store."""

import errno
import logging
import sys
from pathlib import Path

import treadle

filler, size = sys.argv[1], int(sys.argv[2])
logging.basicConfig()
app = treadle.App("sqlite:///jobs.db")
jobs = []


@app.task(name="order", retries=0)
def order(text):
    return treadle.current_job().step("count", len, text)


def fill():
    try:
        while filler == "jobs" or len(jobs) < 20:
            jobs.extend(order.map(["x" * size] * (1 + 20_000 // size)))
        app.close()
        with Path("other").open("wb", buffering=0) as other:
            while True:
                other.write(bytes(4096))
    except treadle.StoreFull:
        assert filler == "jobs"
    except OSError as error:
        assert error.errno == errno.ENOSPC


fill()
assert app.queue().counts()["pending"] == len(jobs)
assert jobs.pop().delete()
if sys.argv[3] == "purge":
    assert app.queue().purge() == len(jobs)
else:
    app.worker().run(burst=True)
    assert app.queue().counts()["completed"] == len(jobs)
    assert jobs[-1].result(0) == size
if filler == "jobs":
    for _ in range(len(jobs) // 2):
        order.enqueue("x" * size)
print("done")
