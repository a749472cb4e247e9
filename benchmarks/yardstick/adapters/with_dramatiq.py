"""Dramatiq in one process of threads."""

import threading

import dramatiq
import probe
from dramatiq.brokers.redis import RedisBroker

broker = RedisBroker(url=probe.REDIS_URL)
dramatiq.set_broker(broker)
job = dramatiq.actor(probe.tick)


def work():
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=probe.SLOTS).start()
    threading.Event().wait()


probe.main(work=work, one=job.send)
