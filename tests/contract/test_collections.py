"""Tasks that are declared without an app, default options, and aliases."""

import time

import pytest

import treadle
from tests.support import advance, drain
from treadle import InvalidOption


def test_tasks_run_on_the_app_that_adds_them(app):
    mail = treadle.Tasks(queue="mail")

    @mail.task
    def welcome(user: int) -> str:
        return f"hello {user}"

    assert welcome(1) == "hello 1"
    with pytest.raises(InvalidOption, match=r"app\.add\(tasks\)"):
        welcome.enqueue(1)
    urgent = welcome.using(priority=5)
    prepared = urgent.prepare(3)
    app.add(mail)
    app.add(mail)

    @mail.batch_task(every=0)
    def later(users: list[int]) -> list[int]:
        return users

    jobs = [welcome.enqueue(1), urgent.enqueue(2), prepared.enqueue(), later.enqueue(4)]
    drain(app, queues=["mail"])
    assert [job.result() for job in jobs] == ["hello 1", "hello 2", "hello 3", 4]
    assert [job.info().priority for job in jobs] == [0, 5, 5, 0]


def test_a_tasks_own_option_comes_before_its_collections_and_then_its_apps():
    app = treadle.App("memory://", queue="app", priority=1, retries=1, timeout=5)
    tasks = treadle.Tasks(priority=2, retries=2)
    shared = tasks.task(name="shared", retries=3, timeout=None)(lambda: None)
    early = shared.using(delay=1)
    app.add(tasks)
    own = app.task(name="own")(lambda: None)
    options = [
        (task.queue, task.priority, task.definition.policy.retries, task.definition.timeout)
        for task in (shared, own)
    ]
    assert options == [("app", 2, 3, None), ("app", 1, 1, 5)]
    assert (early.queue, app.task_named("elsewhere").queue) == ("app", "app")


def test_schedules_come_with_the_tasks_and_may_use_another_collections(app):
    reports, mail, sent = treadle.Tasks(), treadle.Tasks(queue="mail"), []
    count = reports.task(name="count")(lambda: 3)
    send = mail.task(name="send")(lambda total: sent.append(total))
    reports.every(60, count.prepare().then(send), name="digest")
    reports.cron("0 0 1 1 *", treadle.gather([count.prepare()]).then(send), name="yearly")
    app.add(reports, mail)
    drain(app)
    advance(app, 61)
    drain(app)
    assert sent == [3]
    assert [schedule.name for schedule in app.schedules.list()] == ["digest", "yearly"]


def test_each_test_can_add_the_same_tasks_to_an_app_of_its_own():
    tasks = treadle.Tasks()
    ping = tasks.task(name="ping")(lambda: None)
    for namespace in ("first", "second"):
        app = treadle.App("memory://", namespace=namespace)
        app.add(tasks)
        ping.enqueue()
        assert app.jobs().total == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: treadle.Tasks(retries=-1), "retries"),
        (lambda: treadle.Tasks(name="mail"), "has no option 'name'"),
        (lambda: treadle.App("memory://", qeueu="mail"), "has no option 'qeueu'"),
        (lambda: treadle.App("memory://").add(treadle), "a treadle.Tasks"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InvalidOption, match=message):
        mistake()


def test_queued_jobs_run_through_a_rename(app):
    old = app.task_named("shop.old")
    single, flow = old.enqueue(1), old.prepare(2).then(old).enqueue()

    @app.task(name="shop.new", aliases=["shop.old"])
    def double(number: int) -> int:
        return 2 * number

    fresh = double.enqueue(3)
    drain(app)
    assert [job.result() for job in (single, flow, fresh)] == [2, 8, 6]
    assert [job.info().task for job in (single, fresh)] == ["shop.old", "shop.new"]


def test_both_names_share_a_limit(app):
    running, most = [], []
    queued_before_the_rename = app.task_named("old")

    @app.task(name="new", aliases="old", limit=treadle.Limit(running=1))
    def alone(number):
        running.append(number)
        time.sleep(0.02)
        most.append(len(running))
        running.remove(number)

    queued_before_the_rename.map(range(3))
    alone.map(range(3, 6))
    drain(app)
    assert most == [1] * 6


def test_an_alias_cannot_be_the_name_of_another_task(app, echo):
    with pytest.raises(InvalidOption, match="'echo' is used twice"):
        app.task(name="other", aliases=["echo"])(lambda: None)
