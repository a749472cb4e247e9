"""Writers to a SQLite file wake its watchers, and nothing depends on that."""

import sys
import time

import pytest

import treadle
from treadle.engines.sqlite import doorbells, watcher
from treadle.engines.sqlite.doorbells import Doorbells

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has abstract socket names.")


@on_linux
def test_a_ring_reaches_every_watcher_of_the_namespace_once(tmp_path):
    (tmp_path / "link").symlink_to(path := tmp_path / "jobs.db")
    first, second, other = Doorbells(path, "a"), Doorbells(tmp_path / "link", "a"), Doorbells(path, "b")

    def rung():
        return [each.wait(0, for_others=True) for each in (first, second, other)]

    assert rung() == [False] * 3
    for _ in range(1000):  # This is more than a socket holds.
        first.ring()
    assert (rung(), rung()) == ([False, True, False], [False] * 3)
    second.ring(own=False)
    assert rung() == [True, False, False]
    for each in (first, second, other):
        each.unbind()


@pytest.mark.parametrize("way", [pytest.param("rings", marks=on_linux), "polls"])
def test_jobs_and_results_are_noticed_by_rings_alone_or_by_polls_alone(tmp_path, monkeypatch, way):
    if way == "rings":
        monkeypatch.setattr(doorbells, "_SEARCH_EVERY", 0)
        monkeypatch.setattr(watcher, "_FLOOD_LASTS", -1)
        monkeypatch.setattr(watcher, "_SLOW", 30)
        monkeypatch.setattr(watcher.Watcher, "_poll_interval", lambda self: 30)
        monkeypatch.setattr("treadle.client.results._POLL", 30)
        monkeypatch.setattr("treadle.worker.settings.Settings.heartbeat", 30)
    else:
        monkeypatch.setattr(Doorbells, "ring", lambda self, own=True: None)
    producer, consumer = (treadle.App(f"sqlite:///{tmp_path}/jobs.db") for _ in range(2))
    consumer.task(name="double")(lambda number: 2 * number)
    with consumer.worker(lease=600):
        for number in range(5):
            began = time.monotonic()
            assert producer.task_named("double").enqueue(number).result(10) == 2 * number
            # A wait that nothing wakes still reads its job at the timeout.
            assert time.monotonic() < began + 10
