"""A worker and a producer that go on running while the test migrates their store. Any release can run this.

Once it is at work it prints "ready". After a line on its input, it tries each kind of write and prints the errors.
Then it waits for its worker to report the problem that the second argument names, and to stop if the third says so.
"""

import json
import logging
import sys

import treadle
from tests.support import eventually

logging.basicConfig()
app = treadle.App(sys.argv[1], namespace="mixed")
echo = app.task(name="echo")(lambda value: value)
worker = app.worker(queues=["default"])
worker.__enter__()
assert echo.enqueue("before").result(30) == "before"
parked = echo.using(queue="parked").enqueue("parked")
print("ready", flush=True)
input()

WRITES = {
    "enqueue": lambda: echo.enqueue(1),
    "enqueue with options": lambda: echo.using(id="named", delay=5).enqueue(1),
    "enqueue many": lambda: echo.enqueue_many([(1,), (2,)]),
    "cancel": parked.cancel,
    "delete": parked.delete,
    "pause": app.queue("default").pause,
    "schedule": lambda: app.schedules.add("tick", echo.prepare(1), every=60),
}


def error_of(write):
    try:
        write()
    except treadle.StoreError as error:
        return str(error)


print(json.dumps({name: error_of(write) for name, write in WRITES.items()}), flush=True)
eventually(lambda: any(sys.argv[2] in problem for problem in worker.problems()))
if sys.argv[3] == "stops":
    eventually(lambda: worker.stopping)
