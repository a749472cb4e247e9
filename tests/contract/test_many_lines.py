"""Order across many tasks, which each engine keeps apart and has to merge."""

import itertools
import random

import pytest

from treadle.engines.ops import run
from treadle.engines.records import MICRO, Demand, Exchange, Report, Settlement
from treadle.model.jobs import State

NAMES = [f"task{number}" for number in range(30)]


@pytest.mark.parametrize("seed", range(6))
def test_claims_of_any_size_come_in_running_order(app, seed):
    rng, engine, numbers = random.Random(seed), app.client.engine, itertools.count(1)
    priorities = [0] * (10**seed if seed < 4 else 20) + [3, -3]
    pending, held, known = {}, {}, NAMES[:-3]

    def enqueue():
        chosen = [
            (rng.choice(NAMES[: rng.choice([2, 30])]), rng.choice(priorities))
            for _ in range(rng.randint(1, 60))
        ]
        calls = [
            app.task_named(name).using(priority=priority).prepare("x" * rng.choice([1, 3000]))
            for name, priority in chosen
        ]
        for job, (name, priority) in zip(app.task_named("any").enqueue_many(calls), chosen, strict=True):
            if name in known:
                pending[job.key] = (-priority, job.key, job)

    def cancel_the_next():
        for _, key, job in sorted(pending.values())[: rng.randint(1, 15)]:
            assert job.cancel()
            del pending[key]

    def claim():
        back = rng.sample(sorted(held), min(len(held), rng.choice([0, 0, 2])))
        pending.update({key: held.pop(key) for key in back})
        wanted, number = rng.choice([1, 2, 5, 40]), next(numbers)
        turn = Exchange("w", number, 60 * MICRO, Demand(wanted, wanted, known))
        if number == 1:
            turn.holding, turn.profile = [], ""
        claims = run(
            engine.exchange(turn, Report(settled=[Settlement(key, State.PENDING) for key in back]))
        ).claims
        expected = [key for _, key, _ in sorted(pending.values())[:wanted]]
        assert (claims.keys if claims else []) == expected
        held.update({key: pending.pop(key) for key in expected})

    for step in rng.choices([enqueue, cancel_the_next, claim], [2, 1, 6], k=80):
        step()
    assert held
