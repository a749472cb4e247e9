"""An enqueue or a signal hands its job to a worker that has offered a slot. No job is lost or repeated by that."""

import threading
import time
from functools import partial
from itertools import islice
from queue import SimpleQueue

import pytest

import treadle
from tests.support import drain
from treadle.engines.ops import run
from treadle.engines.records import (
    BUSY_OFFER_LASTS,
    MAX_ANNOUNCED_BYTES,
    MAX_HANDED_BYTES,
    MICRO,
    Completions,
    Demand,
    Exchange,
    Gate,
    Report,
)
from treadle.engines.sqlite import scripts, watcher

on_servers = pytest.mark.parametrize("url", ["redis", "postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
LONG_MOMENT = 30 * MICRO


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def url(request, tmp_path, monkeypatch):
    if request.param != "sqlite":
        return request.getfixturevalue(f"{request.param}_url")
    # On SQLite an offer takes jobs only for a moment, which a test on a busy machine could miss.
    for name in ("BUSY_OFFER_LASTS", "HANDOVER_WINDOW"):
        monkeypatch.setitem(scripts._CONSTANTS, name, LONG_MOMENT)
    return f"sqlite:///{tmp_path}/treadle.db"


class Session:
    """A worker's side of the protocol, driven by hand."""

    def __init__(self, app, name="s"):
        self.engine, self.name, self.number, self.inbox = app.client.engine, name, 0, SimpleQueue()

    def exchange(self, slots=2, gates=(), queues=None, completed=(), result=b"\xc0", **request):
        request.setdefault("accepted_under", self.number)
        self.number += 1
        demand = Demand(slots, slots, ["a", "b"], dict(gates), queues)
        done = {"default\ta": Completions(list(completed), [result] * len(completed))} if completed else {}
        exchange = Exchange(
            self.name, self.number, 600 * MICRO, demand, profile="{}", offer_for=60 * MICRO, **request
        )
        self.reply = run(self.engine.exchange(exchange, Report(done)))
        return self.reply.claims.keys if self.reply.claims else []

    def handed(self):
        return self.inbox.get(timeout=10).claims.keys[0]

    def states(self):
        return {each.state.value: each.jobs for each in run(self.engine.tallies())[0]}


@pytest.fixture
def session(app):
    session, subscribed = Session(app), threading.Event()
    wakeups = session.engine.wakeups
    with wakeups.on_handover("s", session.inbox.put), wakeups.on_work(lambda line: subscribed.set()):
        assert subscribed.wait(10)
        session.exchange(holding=[])
        yield session


def test_an_offer_takes_as_many_jobs_as_it_has_slots(app, session):
    session.exchange(slots=1)
    app.task_named("a").using(priority=3).enqueue("first"), app.task_named("a").enqueue()
    handover = session.inbox.get(timeout=10)
    assert (handover.offer, handover.claims.lines) == (2, ["default\ta"])
    assert session.states() == {"processing": 1, "pending": 1}
    (running,) = app.jobs("processing").items
    assert (running.args, running.priority, running.worker) == (("first",), 3, "s")
    assert [each.holds for each in run(session.engine.sessions())] == [1]


def test_the_next_exchange_claims_a_job_again_unless_it_was_accepted(app, session):
    app.task_named("a").enqueue()
    key = session.handed()
    app.task_named("a").enqueue()
    assert session.exchange(accepted=[key], completed=[key])[0] > key
    assert session.states() == {"completed": 1, "processing": 1}
    assert [job.history for job in app.jobs("processing").items] == [[]]


def test_a_job_stays_accepted_after_an_exchange_that_never_arrived(app, session):
    app.task_named("a").enqueue()
    key, session.number = session.handed(), session.number + 1
    assert session.exchange(holding=[], accepted=[key], accepted_under=1, completed=[key]) == []
    assert session.states() == {"completed": 1}


@pytest.mark.parametrize(
    "reason",
    [
        *(None, "gate", "task", "queue", "paused", "earlier job", "earlier job in a lane"),
        *("expired", "busy", "cancel", "release", "size"),
    ],
)
def test_a_job_stays_pending_if_a_handover_would_be_wrong(app, session, reason):
    engine, task = session.engine, app.task_named("c" if reason == "task" else "a")
    session.exchange(
        gates={"a": Gate(no_prefetch=True)} if reason == "gate" else {},
        queues=["x"] if reason == "queue" else None,
    )
    match reason:
        case "paused":
            app.queue().pause()
        case "earlier job":
            app.task_named("b").map([1, 2])
        case "earlier job in a lane":
            app.task_named("b").using(lane="l").enqueue()
        case "expired":
            run(engine.advance_clock(61 * MICRO))
        case "busy":
            task.enqueue()
            run(engine.advance_clock(LONG_MOMENT if engine.file else BUSY_OFFER_LASTS))
        case "cancel":
            task.enqueue().cancel()
        case "release":
            run(engine.release("s", "", if_expired=False))
    job = task.enqueue("x" * MAX_HANDED_BYTES * (reason == "size"))
    assert job.info().state == ("pending" if reason else "processing")


@pytest.mark.parametrize(("slots", "claimed", "handed"), [(2, 1, 1), (1, 1, 0), (9, 2, 0)])
def test_an_offer_is_of_the_slots_that_a_small_claim_has_left(app, session, slots, claimed, handed):
    session.exchange(slots=0)
    app.task_named("a").map(range(claimed))
    assert len(session.exchange(slots=slots)) == claimed
    for _ in range(2):
        app.task_named("a").enqueue()
    # On a server, a busy machine can miss the moment for which such an offer lasts.
    assert session.states()["processing"] - claimed in ({handed} if session.engine.file else {0, handed})


@pytest.mark.parametrize("accepted", [True, False])
def test_a_cancelled_job_keeps_an_attempt_only_if_its_handover_was_accepted(app, session, accepted):
    job = app.task_named("a").enqueue()
    session.handed()
    job.cancel()
    session.exchange(accepted=[job.key] * accepted)
    assert job.info().state == "cancelled"
    assert [attempt.outcome for attempt in job.info().history] == ["interrupted"] * accepted


@pytest.mark.parametrize("cancelled_again", [False, True])
def test_a_handover_that_was_cancelled_and_retried_by_hand_leaves_no_attempt(app, session, cancelled_again):
    job = app.task_named("a").enqueue()
    session.handed()
    job.cancel(), job.retry()
    if cancelled_again:
        assert Session(app, "other").exchange(holding=[]) == [job.key]
        job.cancel()
    session.exchange()
    assert [attempt.worker for attempt in job.info().history] == ["other"] * cancelled_again


def test_a_job_is_put_back_if_it_was_accepted_under_another_offer(app, session):
    job = app.task_named("a").enqueue()
    assert session.exchange(accepted=[session.handed()], accepted_under=99) == [job.key]


@on_servers
def test_a_job_is_not_handed_to_a_worker_that_has_stopped_listening(app, session):
    session.engine._inbox = "inbox:nobody"
    session.exchange()
    assert app.task_named("a").enqueue().info().state == "pending"


@on_sqlite
def test_a_job_is_not_handed_to_a_worker_that_may_have_died_since_its_offer(app, session):
    run(session.engine.advance_clock(LONG_MOMENT))
    assert app.task_named("a").enqueue().info().state == "pending"


@on_sqlite
def test_jobs_do_not_pile_up_on_one_worker_while_another_is_idle(app, session):
    run(session.engine.advance_clock(LONG_MOMENT))
    Session(app, "recent").exchange(holding=[])
    assert [app.task_named("a").enqueue().info().worker for _ in range(2)] == ["recent", None]


@on_sqlite
@pytest.mark.parametrize("why", ["expired", "unsynced", "released"])
def test_a_larger_offer_that_is_of_no_use_hides_no_other(app, session, why):
    Session(app, "other").exchange(slots=9, holding=None if why == "unsynced" else [])
    if why == "expired":
        run(session.engine.advance_clock(61 * MICRO))
    if why == "released":
        run(session.engine.release("other", "", if_expired=False))
        Session(app, "next").exchange(slots=0, holding=[])  # It gets the released session's row number.
    session.exchange()
    assert app.task_named("a").enqueue().info().worker == "s"


@on_sqlite
def test_no_job_is_handed_over_after_the_clock_has_been_set_back(app, session):
    app.task_named("c").using(delay=9000).enqueue()
    run(session.engine.advance_clock(-3600 * MICRO))
    assert app.task_named("a").enqueue().info().state == "pending"


@pytest.mark.parametrize("url", ["sqlite", "redis"], indirect=True)
@pytest.mark.parametrize("size", [MAX_ANNOUNCED_BYTES, MAX_ANNOUNCED_BYTES + 1])
def test_only_a_small_result_comes_with_its_wake_up(app, session, size):
    job, heard, result = app.task_named("a").enqueue(), SimpleQueue(), b"x" * size
    session.engine.wakeups.subscribe(session.handed(), heard.put)
    with pytest.raises(TimeoutError):
        job.result(0.01)  # This marks the job as awaited.
    session.exchange(accepted=[job.key], completed=[job.key], result=result)
    assert heard.get(timeout=10) == (result if size == MAX_ANNOUNCED_BYTES else None)


@on_servers
@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("options", [{}, {"id": "custom"}])
def test_a_reply_says_whether_a_caller_has_waited_for_a_reported_job(app, session, options, awaited):
    session.exchange(slots=0)
    job = app.task_named("a").using(**options).enqueue()
    assert session.exchange() == [job.key]
    if awaited:
        with pytest.raises(TimeoutError):
            job.result(0.01)
    session.exchange(completed=[job.key])
    sign = "yes" if session.engine.address.startswith("redis") else "maybe"
    assert session.reply.awaited == (sign if awaited else "no")


@pytest.mark.parametrize("url", ["redis"], indirect=True)
def test_a_job_that_was_awaited_keeps_no_mark_of_that(app, session):
    job, engine = app.task_named("a").enqueue(), session.engine
    marks = partial(engine.wire.call, engine.prefix, ("HLEN", engine.prefix + b"details"))
    with pytest.raises(TimeoutError):
        job.result(0.01)
    assert run(marks()) == 1
    session.exchange(accepted=[session.handed()], completed=[job.key])
    assert run(marks()) == 0


@on_sqlite
def test_a_handover_costs_no_more_in_a_large_store(app, session):
    engine, steps = session.engine, []

    def cost(backlog):
        app.task_named("c").using(delay=600).map(range(backlog))
        session.exchange()
        steps.clear()
        app.task_named("a").enqueue()
        key = session.handed()
        session.exchange(accepted=[key], completed=[key])
        return len(steps)

    for channel in (engine.database.durable, engine.database.relaxed, engine.database.for_watcher):
        channel.use(lambda connection: connection.set_progress_handler(lambda: bool(steps.append(1)), 100))
    small = cost(1)
    # The watcher's polls add a varying few steps, and a scan would add over a thousand.
    assert 0 < cost(30_000) < small + 300


def test_a_worker_runs_each_job_once_although_handovers_are_lost(app):
    ran, handed = [], []
    task = app.task(name="a")(lambda number: ran.append(number))
    wakeups = app.client.engine.wakeups
    hand_over = wakeups.hand_over
    # Every third message is lost on its way.
    wakeups.hand_over = lambda handover: handed.append(1) or len(handed) % 3 == 0 or hand_over(handover)
    with app.worker(concurrency=1, lease=0.4):
        for number in range(0, 60, 2):
            jobs = [task.enqueue(number), task.enqueue(number + 1)]
            assert [job.result(10) for job in jobs] == [None, None]
    assert ran == list(range(60)) and len(handed) > 3


def test_the_first_job_after_a_subscription_has_all_its_events(app):
    task = app.task(name="a")(lambda: None)
    with app.worker(lease=600):
        task.enqueue().result(10)
        with app.events(task="a", timeout=10) as events:
            task.enqueue()
            kinds = [event.kind for event in islice(events, 3)]
    assert kinds == ["enqueued", "started", "completed"]


def test_a_handover_that_arrives_twice_runs_once(app):
    ran, handed = [], []
    task = app.task(name="a")(lambda number: ran.append(number) or time.sleep(0.01))
    wakeups = app.client.engine.wakeups
    hand_over = wakeups.hand_over
    wakeups.hand_over = lambda handover: handed.append(1) or hand_over(handover) or hand_over(handover)
    with app.worker():
        for number in range(20):
            task.enqueue(number).result(10)
    assert ran == list(range(20)) and handed


def test_a_declined_job_that_the_worker_has_no_room_for_wakes_the_others(app, session):
    heard = SimpleQueue()
    with session.engine.wakeups.on_work(heard.put):
        app.task_named("a").enqueue()
        session.handed()
        assert session.exchange(slots=0) == []
        assert heard.get(timeout=10) == ("" if session.engine.file else "default\ta")


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_declined_job_that_is_claimed_at_once_wakes_nobody(app, session):
    heard = SimpleQueue()
    with session.engine.wakeups.on_work(heard.put):
        app.task_named("a").enqueue()
        key = session.handed()
        assert session.exchange() == [key]
        app.task_named("c").enqueue()
        assert heard.get(timeout=10) == "default\tc"


@on_sqlite
def test_a_process_reads_only_the_handovers_of_its_own_workers(app, session):
    wakeups, read = session.engine.wakeups, SimpleQueue()
    wakeups.hand_over = read.put
    Session(app, "elsewhere").exchange(slots=3, holding=[])
    assert [app.task_named("a").enqueue().info().worker for _ in range(3)].count("s") == 1
    assert read.get(timeout=10).session == "s"


@pytest.fixture
def many_awaited(app, session):
    """Give 300 awaited jobs, and a queue that gets an item when one of them ends."""
    wakeups, heard = session.engine.wakeups, SimpleQueue()
    jobs = app.task_named("c").using(delay=600).map(range(300))
    for job in jobs:
        wakeups.subscribe(job.key, heard.put)
    yield jobs, heard
    for job in jobs:
        wakeups.unsubscribe(job.key, heard.put)


@on_sqlite
def test_many_awaited_jobs_do_not_hold_up_a_handover(app, session, many_awaited, monkeypatch):
    monkeypatch.setattr(watcher, "_REST_FOR_A_WAITER", 60)
    session.exchange(slots=3)
    for _ in range(3):
        assert app.task_named("a").enqueue().key == session.handed()


@on_sqlite
def test_many_awaited_jobs_do_not_hold_up_the_newest_one(many_awaited, monkeypatch):
    jobs, heard = many_awaited
    monkeypatch.setattr(watcher, "_REST_FOR_A_WAITER", 60)
    for job in jobs[-3:]:
        job.cancel()
        assert heard.get(timeout=10) is None


@on_sqlite
def test_the_end_of_one_of_many_awaited_jobs_is_heard_with_no_poll(session, many_awaited, monkeypatch):
    jobs, heard = many_awaited
    monkeypatch.setattr(watcher, "_REST_FOR_A_WAITER", 0.0005)
    monkeypatch.setattr(watcher, "_SLOW", 30)
    monkeypatch.setattr(watcher, "_FLOOD_LASTS", 0)
    monkeypatch.setattr(watcher.Watcher, "_poll_interval", lambda self: 30)
    for job in jobs[:3]:
        job.cancel()
        assert heard.get(timeout=10) is None


@on_sqlite
def test_many_awaited_jobs_do_not_make_an_idle_watcher_poll_more_often(session, many_awaited, monkeypatch):
    waits, doorbells = SimpleQueue(), session.engine._watcher.doorbells
    monkeypatch.setattr(watcher.Watcher, "_poll_interval", lambda self: watcher._SLOW)
    monkeypatch.setattr(
        doorbells, "wait", lambda timeout, for_others: waits.put(timeout) or time.sleep(timeout)
    )
    assert [waits.get(timeout=10) for _ in range(5)][2:] == [watcher._SLOW] * 3


def test_a_burst_is_handed_over_whole_and_in_order(app, session):
    session.exchange(slots=10)
    session.engine.wakeups.hand_over = lambda handover: time.sleep(0.02) or session.inbox.put(handover)
    for size in range(10):
        app.task_named("a").enqueue("x" * size)
    sizes = [
        len(session.inbox.get(timeout=10).claims.bodies[0]) for _ in range(session.states()["processing"])
    ]
    assert sizes and sizes == list(range(sizes[0], sizes[0] + len(sizes)))


def put_to_sleep(app, session, **options):
    """Return a job of task "a" that has run up to its wait for a signal."""
    app.task(name="a")(lambda: treadle.current_job().wait_for("go"))
    session.exchange(slots=0)
    job = app.task_named("a").using(**options).enqueue()
    drain(app)
    session.exchange(slots=1)
    return job


@on_servers
@pytest.mark.parametrize("accepted", [True, False])
def test_a_signal_hands_its_job_over_as_a_claim_would_give_it(app, session, accepted):
    job = put_to_sleep(app, session, id="custom", tags=["t"], priority=3)
    before = job.info()
    job.signal("other")
    assert session.states() == {"scheduled": 1}
    job.signal("go")
    handover = session.inbox.get(timeout=10)
    details = handover.claims.details[job.key]
    assert (details.alias, details.tags, bool(details.history)) == ("custom", ["t"], True)
    assert handover.claims.created[0] == round(before.created_at.timestamp() * MICRO) < handover.sent
    assert session.states() == {"processing": 1} and app.tag("t").counts()["processing"] == 1
    assert job.info().priority == 3
    assert session.exchange(accepted=[job.key] * accepted) == [job.key] * (not accepted)
    session.exchange(completed=[job.key])
    assert session.states() == {"completed": 1} and app.tag("t").wait(0)["completed"] == 1


@on_servers
@pytest.mark.parametrize("options", [{"lane": "l"}, {"unique": "u"}, {"expires": 600}])
def test_a_signalled_job_that_something_may_hold_back_waits_for_a_claim(app, session, options):
    job = put_to_sleep(app, session, **options)
    job.signal("go")
    assert session.states() == {"pending": 1} and session.exchange() == [job.key]


@on_servers
def test_a_signalled_job_that_is_cancelled_and_declined_keeps_its_earlier_attempts(app, session):
    job = put_to_sleep(app, session)
    before = job.info().history
    job.signal("go")
    session.handed()
    job.cancel()
    session.exchange()
    assert job.info().history == before != []


@on_servers
def test_a_report_that_is_sent_again_does_not_count_for_a_later_handover(app, session):
    job = put_to_sleep(app, session)
    job.signal("go")
    again = {"accepted": [session.handed()], "accepted_under": session.number - 1, "completed": [job.key]}
    assert session.exchange(holding=[], **again) == [job.key]
    assert session.states() == {"processing": 1}
