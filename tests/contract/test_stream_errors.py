"""A stream's info says when its source fails, and why."""

import threading

import pytest

import treadle
from tests.support import eventually


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_stream_shows_its_error_until_its_source_works_again(app, echo):
    reachable, over = threading.Event(), threading.Event()

    @app.stream(name="feed", into=echo, backoff=lambda failures: 0.02)
    def feed():
        if not reachable.is_set():
            raise ConnectionError("https://ann:secret@feed.example refused")
        yield 1
        yield treadle.Checkpoint(1)
        over.wait(30)
        raise treadle.Fail("revoked")

    def shown():
        return (info := feed.info()).state, info.error

    with app.worker():
        eventually(lambda: shown() == ("reconnecting", "ConnectionError: https://***@feed.example refused"))
        reachable.set()
        eventually(lambda: shown() == ("running", None))
        over.set()
        eventually(lambda: shown()[0] == "failed")
    assert "revoked" in feed.info().error
