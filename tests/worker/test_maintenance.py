"""The maintenance thread's rounds, on a real store. Each test passes it the exchanges that a dispatcher would."""

import math
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import treadle
from tests.support import eventually
from treadle.engines.records import MICRO, Reply, Report
from treadle.worker.dispatch.claimed import Outcomes
from treadle.worker.dispatch.dispatcher import Exchanged
from treadle.worker.dispatch.override_watch import OverrideWatch
from treadle.worker.maintenance.maintenance import Maintenance


def answer(value):
    yield from ()
    return value


@contextmanager
def maintaining(app, monkeypatch, **reply):
    """Run maintenance on one reply, as a worker that started long ago."""
    context = app.worker()._context
    dispatcher = SimpleNamespace(claiming=True, wake=lambda: None, overrides=OverrideWatch(context.engine))
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: -math.inf)
        maintenance = Maintenance(context, dispatcher, None, None)
    reply = Reply(round(time.time() * MICRO), **reply)
    schedules = dict(app.registry.schedules)
    maintenance.after_exchange(
        Exchanged(Outcomes(Report(), [], []), reply, time.monotonic(), -math.inf, schedules, False)
    )
    thread = threading.Thread(target=maintenance.run)
    thread.start()
    try:
        yield
    finally:
        maintenance.close()
        thread.join()


def test_a_dead_worker_is_recovered_once_while_pruning_takes_many_rounds(monkeypatch, caplog):
    app, has_more = treadle.App("memory://"), [False, True, True, True]
    monkeypatch.setattr(app.client.engine, "prune", lambda retention: answer(has_more.pop()))
    with maintaining(app, monkeypatch, expired=["dead"]):
        eventually(lambda: not has_more)
    assert caplog.text.count("Worker dead let its lease run out") == 1


def test_pruning_goes_on_when_a_full_store_refuses_to_recover_a_dead_worker(monkeypatch):
    app, has_more = treadle.App("memory://"), [False]

    def refuse(*args, **kwargs):
        raise treadle.StoreFull("The disk is full.")

    monkeypatch.setattr(app.client.engine, "release", refuse)
    monkeypatch.setattr(app.client.engine, "prune", lambda retention: answer(has_more.pop()))
    with maintaining(app, monkeypatch, expired=["dead"]):
        assert eventually(lambda: not has_more)
