"""Everything survives a move between any two engines, and then runs as it would have."""

import itertools
import random

import pytest

import treadle
from tests.moving.shop import LARGE, Shop, assert_arrived, contents
from tests.moving.test_safety import after, interrupt
from tests.structures.test_handover import stalled
from tests.support import advance, drain
from treadle.moving import export_to, import_from, migrate

ENGINES = ["memory", "sqlite", "redis"]
PAIRS = [*itertools.product(ENGINES, repeat=2), ("cluster", "sqlite"), ("sqlite", "cluster")]
PAIRS += [("postgres", "redis"), ("redis", "postgres"), ("postgres", "postgres")]
ACROSS = [("sqlite", "redis"), ("redis", "sqlite"), ("sqlite", "postgres"), ("postgres", "sqlite")]


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_everything_arrives_goes_back_and_runs(new_app, tmp_path, source, target):
    old, new, back = Shop(new_app(source), mended=False).fill().app, new_app(target), new_app(source)
    before = contents(old)
    assert {job.state for job in before["jobs"].values()} == set(type(before["jobs"]["done"].state))

    counts = migrate(old, new)
    assert sum(number for name, number in counts.items() if name.endswith(" jobs")) == len(before["jobs"])
    assert contents(old) == before
    assert_arrived(before, arrived := contents(new))
    assert export_to(new, tmp_path / "all.gz") == import_from(back, tmp_path / "all.gz") == counts
    assert contents(back) == arrived

    for app in (new, back):
        run_to_the_end(Shop(app))


def run_to_the_end(shop):
    app, seen = shop.app, shop.seen
    assert 3500 < app.store.ttl("large") <= 3600 and app.store.incr("counter") == 42
    assert app.private_store.get("bookmark") == 7
    assert app.pipe("p", prefix="x", postfix="y", states=["old"]).members("a:b", "old") == ["kept"]
    assert not shop.echo.using(id="later").enqueue("twice").created
    assert not shop.echo.using(queue="held", unique="u").enqueue("twice").created
    assert not app.schedules.run_now("weekly").created

    drain(app, concurrency=1)
    ranked = [each[1:] for each in seen if each[0] == "ranked"]
    assert len(ranked) == 4 and ranked == sorted(ranked, key=lambda each: (-each[0], each[1]))
    others = [each for each in seen if each[0] != "ranked"]
    assert sorted(others) == ["b1", "b2", "holder", "running", "successor", "weekly"]
    assert seen.index("b1") < seen.index("b2") and seen.index("holder") < seen.index("successor")

    seen.clear()
    app.job("failed").retry()
    advance(app, 1000)
    drain(app, concurrency=1)
    assert [each[1] for each in seen if each[0] == "turn"] == [0, 1, 2]
    assert sorted(each for each in seen if each[0] != "turn") == ["joined", "later", "orphan"]
    assert app.job("failed").result(0) == 1 + len(LARGE) and app.job("done").result(0) == LARGE
    assert {job.id for job in app.jobs() if job.state != "completed"} == {"cancelled", "expiring"}

    advance(app, 2 * 86_400)
    drain(app)
    assert app.jobs().total == 0


@pytest.mark.parametrize(("source", "target"), ACROSS)
def test_a_handover_that_stopped_at_any_step_makes_each_job_once(new_app, source, target):
    def feed(shop):
        return shop.app.priority_queue("q")._feed(shop.echo)

    def process(shop):
        return shop.app.pipe("p")._process(shop.handle)

    def open_shop(engine):
        shop = Shop(new_app(engine))
        shop.handle = shop.app.task(name="handle")(lambda id, members: shop.seen.extend(members))
        return shop

    found = set()
    for begin in (feed, process):
        for steps in itertools.count():
            old, new = open_shop(source), open_shop(target)
            old.app.jobs()  # so that no step is spent on checking the server
            queue, pipe = old.app.priority_queue("q"), old.app.pipe("p")
            for item in "ab":
                queue.push(item, 1) if begin is feed else pipe.add(item, "collector", item)
            rest = stalled(begin(old), steps)
            again = ["a"] if begin is feed and queue.push("a", 1) else []
            found |= set(migrate(old.app, new.app))
            stalled(begin(new), 1000)
            drain(new.app)
            assert sorted(new.seen) == [*again, "a", "b"]
            if begin is process:
                assert new.app.pipe("p").counts() == {"collector": 0, "processing": 0, "done": 2, "failed": 0}
            if rest is None:
                break
    assert {"staged items", "staged pipe claims", "pipe claims"} <= found


@pytest.mark.parametrize(("source", "target"), ACROSS)
def test_many_things_go_in_bounded_pieces(new_app, source, target):
    chance, shop, new = random.Random(8), Shop(new_app(source)), new_app(target)
    old, pieces = shop.app, []
    shop.echo.enqueue_many(shop.echo.using(priority=chance.randint(-2, 2)).prepare(n) for n in range(1200))
    old.priority_queue("q").push_many([(str(n), chance.randint(0, 9)) for n in range(2100)])
    old.pipe("p").register_messages(
        [
            {"receiver": {"name": "r", "id": n % 70 if n % 2 else 0}, "action": {"type": str(n)}}
            for n in range(2100)
        ]
    )
    old.store.set_many({str(n): n for n in range(1100)})
    migrate(old, new, progress=pieces.append)
    assert contents(new) == contents(old) and max(pieces) <= 1000

    large, pieces = Shop(new_app(source)), []
    large.echo.map([bytes(2**20)] * 3)
    large.app.store.set_many(dict.fromkeys("abc", bytes(2**20)))
    migrate(large.app, new_app(target), progress=pieces.append)
    assert pieces == [1] * 6


@pytest.mark.parametrize(("source", "target"), ACROSS)
def test_dependants_that_had_not_yet_heard_of_an_ending_hear_of_it(new_app, source, target):
    old, new = Shop(new_app(source)), Shop(new_app(target))
    parent = old.echo.using(delay=100).enqueue("parent")
    old.echo.using(after=parent).map(range(700))
    old.echo.enqueue("other").cancel()  # so that no step is spent on loading the script
    assert stalled(old.app.client.engine.change("cancel", [parent.key], [treadle.State.SCHEDULED], ""), 1)
    assert parent.info().state == "cancelled"
    counts = migrate(old.app, new.app)
    assert counts["waiting jobs"] > 0
    drain(new.app)
    assert new.app.jobs("cancelled").total == 702


@pytest.mark.parametrize(("source", "target"), ACROSS)
def test_a_job_with_many_or_large_steps_moves_in_pieces(new_app, tmp_path, source, target):
    values = [*range(1500), *[bytes([number]) * 2**20 for number in range(6)]]
    calls = []

    def define(app):
        @app.task(name="gather")
        def gather(count):
            job = treadle.current_job()
            found = [job.step("value", lambda n: calls.append(n) or values[n], n) for n in range(count)]
            job.sleep("rest", 1000)
            return found == values[:count]

        return gather

    old, migrated, imported, path = new_app(source), new_app(target), new_app(target), tmp_path / "all"
    jobs = define(old).map([2, len(values), 3])
    drain(old)
    calls.clear()
    export_to(old, path)
    assert max(map(len, path.read_bytes().splitlines())) < 2 * 2**20
    with pytest.raises(KeyboardInterrupt):
        migrate(old, migrated, progress=after(4, interrupt))
    assert migrate(old, migrated) == import_from(imported, path) == {"scheduled jobs": 3}
    for app in (migrated, imported):
        define(app)
        advance(app, 1001)
        drain(app)
        assert [app.job(job.id).result(0) for job in jobs] == [True] * 3
    assert calls == []


@pytest.mark.parametrize(("source", "target"), ACROSS)
def test_large_items_members_and_claims_move_in_pieces(new_app, tmp_path, source, target):
    old, new, path = new_app(source), new_app(target), tmp_path / "all"
    pipe, large = old.pipe("p"), [letter * 2**20 for letter in "abc"]
    old.priority_queue("q").push_many(large)
    for id, member in enumerate(large):
        pipe.add(id, "collector", member), pipe.add("all", "done", member)
    pipe.process(old.task_named("task"))
    export_to(old, path)
    assert max(map(len, path.read_bytes().splitlines())) < 2 * 2**20
    assert import_from(new, path)["pipe claims"] == 3
    assert contents(new) == contents(old) and new.pipe("p").members("all", "done") == large


@pytest.mark.parametrize(("source", "target"), [*ACROSS, ("redis", "postgres")])
def test_waits_children_output_tags_and_kept_keys_go_on_after_a_move(new_app, tmp_path, source, target):
    chunks = [*range(1500), *[bytes(700_000)] * 3]

    def define(app):
        echo = app.task(name="echo")(lambda value: value)

        @app.task(name="parent")
        def parent():
            current = treadle.current_job()
            current.step("talk", lambda: [current.emit(chunk) for chunk in chunks])
            members = [echo.using(delay=100).prepare(1), echo.using(delay=100, id="doomed").prepare(2)]
            child = current.call("child", treadle.gather(members, return_exceptions=True))
            current.emit("last")
            return child[0], type(child[1]).__name__, current.wait_for("early"), current.wait_for("late")

        waiter = app.task(name="waiter")(lambda: treadle.current_job().wait_for("go"))
        return echo, echo.using(unique=True, unique_for=30 * 86_400), parent, waiter

    old, new = new_app(source), new_app(target)
    echo, once, parent, waiter = define(old)
    pruned = once.enqueue("pruned")
    drain(old)
    advance(old, 2 * 86_400)
    advance(new, 2 * 86_400)
    kept = once.enqueue("kept")
    parent.using(id="parent", tags=["order"]).enqueue().signal("early", "e")
    old.tag("order").then(echo.using(id="report").prepare("report"))
    waiter.using(id="waiter").enqueue()
    drain(old)
    export_to(old, tmp_path / "all.gz")
    import_from(new, tmp_path / "all.gz")
    assert contents(new) == contents(old)
    assert new.tag("order").counts() == old.tag("order").counts()

    _, once, _, _ = define(new)
    assert [job.id for job in once.map(["pruned", "kept"])] == [pruned.id, kept.id]
    new.job("doomed").cancel()
    new.job("waiter").signal("go", 7)
    advance(new, 101)
    drain(new)
    assert (new.job("waiter").result(0), new.job("report").info().state) == (7, "waiting")
    new.job("parent").signal("late", "l")
    drain(new)
    assert new.job("parent").result(0) == (1, "JobCancelled", "e", "l")
    assert list(new.job("parent").output()) == [*chunks, "last", "last"]
    assert new.job("report").result(0) == "report"
