"""A batch task that returns a list gives each item its own result."""

import pytest

import treadle
from tests.support import drain


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_item_gets_its_result_and_an_error_fails_only_its_item(app, ran, size, is_async):
    def halve(numbers: list[int]):
        ran.extend(numbers)
        special = {1: ValueError("odd"), 3: treadle.Fail("no"), 5: object()}
        return [special.get(number, number // 2) for number in numbers]

    async def on_loop(numbers: list[int]):
        return halve(numbers)

    hooked = []
    app.on_failure(lambda job, error: hooked.append(job.args[0]))
    task = app.batch_task(size=size, retries=1, backoff=treadle.constant(0))(on_loop if is_async else halve)
    jobs = task.map(range(6))
    drain(app)
    assert [job.result(0) for job in jobs[::2]] == [0, 1, 2]
    assert [job.info().error.split(":")[0] for job in jobs[1::2]] == ["ValueError", "Fail", "UnstorableType"]
    assert (sorted(ran), sorted(hooked)) == ([0, 1, 1, 2, 3, 4, 5], [1, 3, 5])


@pytest.mark.parametrize(
    ("returned", "problem"), [([1], "a list of 1 for a batch of 3"), (iter([1, 2, 3]), "list_iterator")]
)
def test_a_list_of_the_wrong_length_fails_every_item_after_one_call(app, ran, returned, problem):
    jobs = app.batch_task(name="t")(lambda items: ran.append(items) or returned).map(range(3))
    drain(app)
    assert ran == [[0, 1, 2]]
    assert all(job.info().state == "failed" and problem in job.info().error for job in jobs)


def test_a_value_that_is_no_list_is_nobodys_result(app):
    jobs = app.batch_task(name="t")(lambda items: len(items)).map(range(3))
    drain(app)
    assert [job.result(0) for job in jobs] == [None] * 3


def test_items_that_come_from_workflows_are_batched(app, echo, ran):
    calls = []

    @app.batch_task(size=10, queue="batches")
    def double(numbers: list[int]) -> list[int]:
        calls.append(sorted(numbers))
        return [2 * number for number in numbers]

    job = treadle.gather(echo.prepare(number).then(double) for number in range(4)).enqueue()
    plain = double.enqueue(9)
    drain(app, queues=["default"])
    drain(app)
    assert (job.result(0), plain.result(0), calls) == ([0, 2, 4, 6], 18, [[0, 1, 2, 3, 9]])

    wrong, right = (echo.prepare(value).then(double).enqueue() for value in ("text", 1))
    drain(app, queues=["default"])
    drain(app)
    assert (wrong.info().state, right.result(0)) == ("failed", 2)
