"""RQ with the worker that does not fork for each job."""

import probe
from redis import Redis
from rq import Queue, SimpleWorker

queue = Queue(connection=Redis(port=probe.PORT))

probe.main(
    work=lambda: SimpleWorker([queue]).work(logging_level="ERROR"),
    one=lambda *args: queue.enqueue(probe.tick, *args),
    bulk=lambda rows: queue.enqueue_many([Queue.prepare_data(probe.tick, row) for row in rows]),
)
