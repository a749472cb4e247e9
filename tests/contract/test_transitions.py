"""Each row of the table of transitions in docs/concepts/engines.md, from every state."""

import re
from itertools import count
from pathlib import Path

import pytest

from tests.support import advance
from treadle.client.reads import read_jobs
from treadle.engines.ops import run
from treadle.engines.records import (
    MICRO,
    Completions,
    Demand,
    Exchange,
    Report,
    Retention,
    Settlement,
    line_of,
)
from treadle.model.jobs import State

PAGE = (Path(__file__).parents[2] / "docs/concepts/engines.md").read_text()
ROWS = re.findall(r"^\| ([^|`]+) \| (`[^|]+`) \| `?(\w+)`? \|", PAGE.partition("## Transitions")[2], re.M)
HOUR = 3600


class Scene:
    """A job in a given state, and a worker's session. Only a waiting job depends on the parent."""

    def __init__(self, app, state):
        self.app, self.engine, self.numbers = app, app.client.engine, count(1)
        self.parent = app.task_named("parent").enqueue()
        options = {"scheduled": {"delay": HOUR}, "waiting": {"after": [self.parent]}}.get(state, {})
        self.job = app.task_named("job").using(expires=2 * HOUR, **options).enqueue()
        self.exchange(claim="parent", holding=[])
        if state in ("processing", "completed", "failed"):
            self.exchange(claim="job")
        if state in ("completed", "failed"):
            self.report("job", State(state))
        if state == "cancelled":
            self.job.cancel()

    def exchange(self, report=None, claim=None, holding=None, session="worker"):
        demand = Demand(int(bool(claim)), 1, [claim or "job"])
        request = Exchange(session, next(self.numbers), 60 * MICRO, demand, holding, "{}")
        run(self.engine.exchange(request, report or Report()))

    def report(self, task, state):
        key = run(self.app.client.key_of(getattr(self, task).id))
        if state is State.COMPLETED:
            self.exchange(Report({line_of("default", task): Completions([key], [b"result"])}))
        else:
            history = None if state is State.PENDING else "{}\n"
            self.exchange(Report(settled=[Settlement(key, state, HOUR * MICRO, history)]))

    def wait(self, seconds):
        advance(self.app, seconds)
        self.exchange()

    def prune(self):
        advance(self.app, 1)
        run(self.engine.prune(Retention(0, 0, 0)))


CAUSES = {
    "Its time comes": lambda scene: scene.wait(HOUR + 1),
    "Its last parent completes": lambda scene: scene.report("parent", State.COMPLETED),
    "A parent fails": lambda scene: scene.report("parent", State.FAILED),
    "A parent is cancelled": lambda scene: scene.parent.cancel(),
    "A parent is deleted": lambda scene: scene.parent.delete(),
    "It expires": lambda scene: scene.wait(2 * HOUR + 1),
    "A worker claims it": lambda scene: scene.exchange(claim="job"),
    "Its worker reports a result": lambda scene: scene.report("job", State.COMPLETED),
    "Its worker reports a delay": lambda scene: scene.report("job", State.SCHEDULED),
    "Its worker reports a failure": lambda scene: scene.report("job", State.FAILED),
    "Its worker hands it back": lambda scene: scene.report("job", State.PENDING),
    "Its session is released": lambda scene: run(scene.engine.release("worker", "{}\n", if_expired=False)),
    "A user cancels it": lambda scene: scene.job.cancel(),
    "A user retries it": lambda scene: scene.job.retry(),
    "A user deletes it": lambda scene: scene.job.delete(),
    "It is past retention": Scene.prune,
}


def test_the_table_and_these_tests_name_the_same_causes():
    assert [cause for cause, _, _ in ROWS] == list(CAUSES)


@pytest.mark.parametrize(("cause", "sources", "target"), ROWS, ids=[row[0] for row in ROWS])
def test_transition(app, cause, sources, target):
    found, expected = {}, {}
    for state in State:
        scene = Scene(app, state)
        key = run(app.client.key_of(scene.job.id))
        CAUSES[cause](scene)
        found[state] = next((record.state for record in run(read_jobs(scene.engine, [key]))), "gone")
        expected[state] = target if f"`{state}`" in sources else state
        app.delete_jobs(list(State))
        run(scene.engine.release("worker", "", if_expired=False))
    if cause == "It expires":
        expected[State.SCHEDULED] = (
            "pending"  # Its expiry counts from its due time, which has passed meanwhile.
        )
    assert found == expected


def test_a_resent_hand_back_leaves_the_attempt_of_another_session(app):
    scene = Scene(app, "processing")
    hand_back = Report(settled=[Settlement(scene.job.key, State.PENDING, history_at_claim="")])
    scene.exchange(hand_back)
    scene.exchange(claim="job", holding=[], session="other")
    scene.job.cancel()
    scene.exchange(hand_back)
    assert [attempt.outcome for attempt in scene.job.info().history] == ["interrupted"]
    scene.exchange(hand_back, session="other")
    assert not scene.job.info().history
