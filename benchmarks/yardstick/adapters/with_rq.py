"""RQ with the worker that does not fork for each job."""

import probe
import verbs
from redis import Redis
from rq import Queue, SimpleWorker

queue = Queue(connection=Redis(port=probe.trial.port))

verbs.main(
    work=lambda: SimpleWorker([queue]).work(logging_level="ERROR"),
    one=lambda call: queue.enqueue(probe.plain, *call.args),
    bulk=lambda calls: queue.enqueue_many([Queue.prepare_data(probe.plain, call.args) for call in calls]),
)
