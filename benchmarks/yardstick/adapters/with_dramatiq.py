"""Dramatiq in one process of threads."""

import threading

import dramatiq
import probe
import verbs
from dramatiq.brokers.redis import RedisBroker

broker = RedisBroker(url=probe.REDIS_URL)
dramatiq.set_broker(broker)
job = dramatiq.actor(probe.plain)


def work():
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=probe.SLOTS).start()
    threading.Event().wait()


verbs.main(work=work, one=lambda call: job.send(*call.args))
