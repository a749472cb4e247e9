"""Testing an app's jobs: `pytest examples/integrations/test_signup.py`."""

from datetime import timedelta

import pytest

import treadle

app = treadle.App()


@app.task
def send_email(to: str, template: str) -> str:
    if "@" not in to:
        raise treadle.Fail(f"{to} is not an address")
    return f"{template} to {to}"


def sign_up(address: str) -> None:
    send_email.enqueue(address, "welcome")
    send_email.using(delay=timedelta(hours=12)).enqueue(address, "tips")


@pytest.fixture
def treadle_app():
    return app


def test_a_welcome_is_enqueued(treadle_jobs):
    sign_up("ann@example.com")
    treadle_jobs.assert_enqueued(send_email, "ann@example.com", "welcome")


def test_tips_follow_later(treadle_jobs):
    sign_up("ann@example.com")
    treadle_jobs.drain()
    assert treadle_jobs.assert_enqueued(send_email, template="tips").state == "scheduled"
    treadle_jobs.run_for(timedelta(hours=12))
    assert treadle_jobs.assert_enqueued(send_email, template="tips").result == "tips to ann@example.com"


def test_a_bad_address_fails(treadle_jobs):
    sign_up("ann")
    with pytest.raises(treadle.Fail, match="not an address"):
        treadle_jobs.drain()
