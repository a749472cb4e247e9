"""The dispatcher alone, one step at a time: the clock is fake, the engine follows a script, and no job runs."""

from collections import deque
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from msgspec import structs

import treadle
from treadle.engines.ops import Alarm, Sleep
from treadle.engines.records import MICRO, Claims, Details, Handover, Reply, line_of
from treadle.model.jobs import State
from treadle.worker.clock import Clock
from treadle.worker.context import WorkerContext
from treadle.worker.dispatch.arrivals import STEADY_AFTER
from treadle.worker.dispatch.dispatcher import Dispatcher
from treadle.worker.execution.host import Host
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.paused_lanes import PausedLanes
from treadle.worker.execution.run import Revoked
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.slots import Slots

LINE = line_of("default", "echo")


class Rig:
    """It stands in for the engine, and for the runners that would take jobs from the slots."""

    def __init__(self, **settings):
        self.app = treadle.App("memory://")
        self.app.task(name="echo")(lambda: None)
        self.now, self.script, self.sent, self.released = 100.0, deque(), [], False
        self.queued_at_send, self.flow = [], 0
        self.settings = structs.replace(self.app.worker(concurrency=2).settings, **settings)
        clock, alarm = Clock(lambda: self.now), Alarm()
        self.slots = Slots(2, alarm.ring)
        self.slots.wake_runner = {False: lambda: None}
        context = WorkerContext(
            self, self.app.registry, self.settings, "worker", clock, self.slots, Loop(), PausedLanes(None)
        )
        self.settler = Settler(context)
        self.dispatcher = Dispatcher(
            context, alarm, self.settler, Host(context, self.app.client, alarm.ring, None)
        )

    def __getattr__(self, name):
        return getattr(self.app.client.engine, name)

    def exchange(self, request, report):
        self.sent.append((request, report))
        self.queued_at_send.append(len(self.slots.ready))
        yield Sleep(0)
        answer = self.script.popleft() if self.script else {}
        if isinstance(answer, Exception):
            raise answer
        self.now += answer.pop("takes", 0)
        answer.pop("meanwhile", lambda: None)()
        keys, line = answer.pop("jobs", []), answer.pop("line", LINE)
        details = answer.pop("details", {})
        claims = Claims(keys, [line] * len(keys), [b""] * len(keys), keys, details) if keys else None
        return Reply(round(self.now * MICRO), claims=claims, **answer)

    def release(self, session, note, *, if_expired):
        self.released = True
        yield from ()
        return True

    def settle_down(self, *answers):
        """Take steps until the dispatcher would wait. Returns for how long, or None if it has ended."""
        self.script += answers
        for _ in range(20):
            if (pause := self.dispatcher.step()) != 0:
                return pause
        raise AssertionError("The dispatcher never waits.")

    def hand_over(self, key, offer=None, age=0):
        claims = Claims([key], [LINE], [b""], [round((self.now - age) * MICRO)])
        self.dispatcher.take_handover(Handover("worker", offer or len(self.sent), claims.created[0], claims))

    def claim_and_finish(self, key, **reply):
        """Have a job arrive a millisecond from now, and end at once. Returns how long the dispatcher then waits."""
        self.now += 0.001
        self.dispatcher.wake()
        self.settle_down({"jobs": [key], **reply})
        self.finish(*self.start())
        return self.settle_down()

    def begin_a_flow(self):
        """Run as many jobs as it takes for the next one to be part of a steady flow, and forget their exchanges."""
        self.settle_down()
        for key in range(1000, 1000 + STEADY_AFTER):
            self.claim_and_finish(key)
        self.flow = len(self.sent)

    def start(self):
        runs = self.slots.take(False, 99)
        for run in runs:
            run.started = self.now
        return runs

    def finish(self, run):
        self.settler.settle(run, b"result")
        self.slots.release(run)

    def reported(self):
        reports = (report for _, report in self.sent[self.flow :])
        return [key for report in reports for group in report.completed.values() for key in group.keys]

    def handed_back(self):
        return [each.key for _, report in self.sent for each in report.settled if each.state is State.PENDING]


@pytest.fixture
def rig():
    return Rig()


def test_an_idle_worker_exchanges_once_a_heartbeat(rig):
    assert rig.settle_down() == pytest.approx(rig.settings.heartbeat)
    assert [(request.holding, request.demand.jobs) for request, _ in rig.sent] == [([], 2)]
    rig.now += rig.settings.heartbeat
    rig.settle_down()
    assert [request.holding for request, _ in rig.sent] == [[], None]


def test_it_comes_back_when_the_next_job_is_due(rig):
    assert rig.settle_down({"next_due": round(100.25 * MICRO)}) == pytest.approx(0.25)


def test_an_outcome_goes_with_the_claim_for_its_slot(rig):
    rig.settle_down({"jobs": [1, 2]})
    first, _ = rig.start()
    rig.finish(first)
    rig.settle_down()
    request, _ = rig.sent[1]
    assert (rig.reported(), request.demand.slots, list(rig.dispatcher.claimed.runs)) == ([1], 1, [2])


def test_a_report_whose_reply_was_lost_is_sent_again_with_the_held_jobs(rig):
    rig.settle_down({"jobs": [1, 2]})
    rig.finish(rig.start()[0])
    rig.settle_down(treadle.StoreUnavailable("It is away."))
    assert rig.dispatcher.session.error and rig.dispatcher.session.has_unconfirmed_outcomes
    rig.now += 0.2
    rig.settle_down()
    assert (rig.reported(), rig.sent[2][0].holding, rig.dispatcher.session.error) == ([1, 1], [2], None)
    assert [request.number for request, _ in rig.sent[:3]] == [1, 2, 3]


def test_a_stale_reply_leads_to_a_sync_that_stops_the_cancelled_job(rig):
    rig.settle_down({"jobs": [1, 2]})
    cancelled, other = rig.start()
    rig.dispatcher.wake()
    rig.settle_down({"stale": True}, {"revoked": [1]})
    assert rig.sent[-1][0].holding == [1, 2]
    assert isinstance(cancelled.stop_reason, Revoked) and other.stop_reason is None


def test_claims_that_arrive_after_the_lease_has_run_out_do_not_start(rig):
    rig.settle_down({"jobs": [1], "takes": rig.settings.lease + 1})
    assert [type(run.stop_reason) for run in rig.start()] == [Revoked]
    assert rig.sent[1][0].holding == [1]


def test_nor_do_they_start_as_a_batch(rig):
    rig.app.registry.tasks.clear()

    @rig.app.batch_task(name="echo", size=3)
    def echo(items: list[int]): ...

    rig.settle_down({"jobs": [1, 2, 3], "takes": rig.settings.lease + 1})
    assert {type(run.stop_reason) for run in rig.start()} == {Revoked}


def test_nor_do_claims_whose_lease_runs_out_while_the_next_exchange_is_sent(rig):
    def exchange(request, report):
        rig.now += rig.settings.lease + 1 if rig.sent else 0
        return Rig.exchange(rig, request, report)

    rig.exchange = exchange
    rig.script.append({"jobs": [1], "more": True})
    rig.dispatcher.step()
    rig.dispatcher.step()
    assert [type(run.stop_reason) for run in rig.start()] == [Revoked]


def test_a_stop_during_a_rest_does_not_make_the_rest_longer(rig, monkeypatch):
    slept = []
    monkeypatch.setattr("treadle.worker.dispatch.dispatcher.time", SimpleNamespace(sleep=slept.append))
    rig.slots.resize(8)
    rig.begin_a_flow()
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [1, 2]})
    rig.start()
    rig.dispatcher.stop_claiming()
    rig.dispatcher._wait(rig.dispatcher.step())
    assert 0 < sum(slept) < 0.02


def test_a_prefetched_job_goes_back_if_no_slot_comes_free(rig):
    rig.settle_down({"jobs": [1, 2, 3]})
    rig.start()
    rig.now += 0.05
    rig.settle_down()
    assert rig.handed_back() == [3]


@pytest.mark.parametrize(("task", "handed_back"), [("echo", [3, 4]), ("other", [])])
def test_prefetched_jobs_go_back_at_once_only_at_their_own_tasks_wait_limit(
    rig, monkeypatch, task, handed_back
):
    monkeypatch.setattr("treadle.worker.execution.slots._MOST_LENDERS", {False: 1, True: 1})
    rig.app.task(name="other")(lambda: None)
    rig.slots.resize(1)
    rig.settle_down({"jobs": [1], "more": True}, {"jobs": [2, 3, 4], "line": line_of("default", task)})
    with rig.slots.lent_by(*rig.start()):
        rig.settle_down()
    assert rig.handed_back() == handed_back


def test_the_next_exchange_is_sent_before_claimed_jobs_start_and_counts_them(rig):
    rig.settle_down({"jobs": [1, 2], "stale": True})
    request, _ = rig.sent[1]
    assert (rig.queued_at_send, request.holding, request.demand.jobs) == ([0, 0], [1, 2], 0)
    assert [run.key for run in rig.start()] == [1, 2]


def test_claimed_jobs_start_even_if_the_next_exchange_fails(rig):
    rig.settle_down({"jobs": [1], "more": True}, treadle.StoreUnavailable("It is away."))
    assert [run.key for run in rig.start()] == [1]


def test_the_outcome_of_a_first_run_is_never_reported_for_a_second_claim(rig):
    rig.settle_down({"jobs": [1]})
    (first,) = rig.start()
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [1], "meanwhile": lambda: rig.finish(first)})
    (second,) = rig.start()
    assert (rig.reported(), second is first) == ([], False)


def test_it_claims_no_more_than_max_jobs():
    rig = Rig(max_jobs=3)
    rig.settle_down({"jobs": [1, 2]})
    for run in rig.start():
        rig.finish(run)
    rig.settle_down({"jobs": [3]})
    assert not rig.dispatcher.has_begun_max_jobs
    rig.start()
    assert rig.dispatcher.has_begun_max_jobs
    assert [request.demand.jobs for request, _ in rig.sent] == [2, 1]


def test_leaving_reports_outcomes_and_hands_back_the_rest_before_it_closes_the_session(rig):
    rig.settle_down({"jobs": [1, 2]})
    (run,) = rig.slots.take(False, 1)
    rig.finish(run)
    rig.dispatcher.leave(rig.now + 1)
    assert rig.settle_down() is None
    assert (rig.reported(), rig.handed_back(), rig.sent[-1][0].demand.jobs, rig.released) == (
        [1],
        [2],
        0,
        True,
    )


def test_a_store_that_refuses_the_first_exchange_is_an_error(rig):
    with pytest.raises(treadle.StoreError, match="password"):
        rig.settle_down(treadle.StoreError("The password is wrong."))


def test_jobs_whose_claim_was_on_its_way_at_the_stop_go_back_unstarted(rig):
    rig.script.append({"jobs": [1, 2], "meanwhile": rig.dispatcher.stop_claiming})
    rig.dispatcher.step()
    started = rig.start()
    rig.settle_down()
    assert (started, rig.handed_back()) == ([], [1, 2])


def test_a_job_that_ends_just_before_the_worker_leaves_is_reported(rig):
    rig.settle_down({"jobs": [1]})
    (run,) = rig.start()
    time_until_exchange = rig.dispatcher._time_until_exchange

    def overtaken():
        pause = time_until_exchange()
        rig.finish(run)
        rig.dispatcher.leave(rig.now + 1)
        return pause

    rig.dispatcher._time_until_exchange = overtaken
    rig.dispatcher.step()
    del rig.dispatcher._time_until_exchange
    if not rig.released:
        rig.settle_down()
    assert (rig.reported(), rig.released) == ([1], True)


def test_new_work_during_every_exchange_does_not_keep_a_worker_from_leaving(rig):
    rig.settle_down()
    rig.dispatcher.wake()
    rig.dispatcher.leave(rig.now + 1)
    assert rig.settle_down(*({"meanwhile": rig.dispatcher.wake} for _ in range(30))) is None
    assert rig.released


def test_it_claims_nothing_during_a_pause_and_carries_on_after_it(rig):
    rig.dispatcher.pause_claiming(2)
    rig.settle_down()
    rig.now += 2
    rig.settle_down()
    assert [request.demand.jobs for request, _ in rig.sent] == [0, 2]


def test_a_handover_starts_with_no_exchange_and_the_next_one_confirms_it(rig):
    rig.settle_down()
    rig.hand_over(7)
    assert ([run.key for run in rig.start()], len(rig.sent)) == ([7], 1)
    rig.dispatcher.wake()
    rig.settle_down()
    assert rig.sent[-1][0].accepted == [7]


@pytest.mark.parametrize("reason", ["older offer", "stopping", "standby", "stale", "full", "late", "locked"])
def test_a_handover_that_the_worker_may_not_take_is_left_to_the_store(rig, reason):
    rig.settle_down({"jobs": [1, 2]} if reason == "full" else {})
    rig.start()
    rig.dispatcher.wake()
    rig.settle_down()
    match reason:
        case "stopping":
            rig.dispatcher.stop_claiming()
        case "standby":
            rig.dispatcher.claim_until(0)
        case "stale":
            rig.dispatcher.session.in_sync = False
    with rig.dispatcher._stepping if reason == "locked" else nullcontext():
        rig.hand_over(7, offer=1 if reason == "older offer" else None, age=0.05 * (reason == "late"))
    if reason != "older offer":
        rig.hand_over(8)  # It must not get ahead of the first.
    exchanges, rig.now = len(rig.sent), rig.now + 0.1
    rig.settle_down()
    assert not {7, 8} & rig.dispatcher.claimed.runs.keys() and not rig.sent[-1][0].accepted
    assert len(rig.sent) == exchanges + (reason != "older offer")


def test_while_jobs_keep_coming_an_outcome_goes_with_the_next_claim(rig):
    rig.begin_a_flow()
    pauses = [rig.claim_and_finish(key) for key in range(1, 6)]
    assert pauses == pytest.approx([0.01] * 5)
    assert (rig.reported(), len(rig.sent) - rig.flow) == ([1, 2, 3, 4], 5)
    rig.dispatcher.leave(rig.now + 1)
    assert rig.settle_down() is None and rig.reported() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "sign",
    [{}, {"jobs": [9]}, {"awaited": "yes", "jobs": [9]}, {"awaited": "maybe", "jobs": [9]}],
    ids=["no job came", "a job came only with the report", "awaited", "maybe awaited"],
)
def test_outcomes_go_at_once_after_a_sign_that_something_waits_for_them(rig, sign):
    rig.begin_a_flow()
    rig.claim_and_finish(1), rig.claim_and_finish(2)
    if "awaited" in sign:
        rig.dispatcher.wake()
    else:
        rig.now += 0.011
    rig.settle_down(dict(sign))
    for run in rig.start():
        rig.finish(run)
    for key in (3, 4, 5):
        rig.claim_and_finish(key)
        assert rig.reported()[-1] == key


def test_a_job_that_comes_with_a_report_is_no_sign_of_a_waiter_if_the_store_says_so(rig):
    rig.begin_a_flow()
    rig.claim_and_finish(1), rig.claim_and_finish(2)
    rig.now += 0.011
    rig.settle_down({"jobs": [9], "awaited": "no"})
    for run in rig.start():
        rig.finish(run)
    rig.claim_and_finish(3), rig.claim_and_finish(4)
    assert 4 not in rig.reported()


@pytest.mark.parametrize("after_a_flow", [False, True])
def test_the_outcomes_of_a_few_jobs_go_at_once(rig, after_a_flow):
    rig.slots.resize(8)
    if after_a_flow:
        rig.begin_a_flow()
        rig.now += 0.1
    rig.settle_down()
    for key in range(1, 6):
        rig.claim_and_finish(key)
        assert rig.reported()[-1] == key
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [6, 7]})
    for run in rig.start():
        rig.finish(run)
    rig.settle_down()
    assert rig.reported()[-2:] == [6, 7]


@pytest.mark.parametrize("awaited", ["no", "maybe", "yes"])
def test_an_outcome_ends_a_rest_only_if_something_waits_for_it(rig, awaited, monkeypatch):
    slept = []
    monkeypatch.setattr("treadle.worker.dispatch.dispatcher.time", SimpleNamespace(sleep=slept.append))
    rig.slots.resize(8)
    rig.begin_a_flow()
    rig.now += 0.006
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [1, 2], "awaited": awaited})
    rig.dispatcher.wake()
    rig.dispatcher._wait(rig.settle_down())
    assert len(rig.sent) == rig.flow + 1 and bool(slept) is (awaited != "yes")  # No alarm ends a sleep.
    rig.finish(rig.start()[0])
    rig.settle_down()
    assert rig.reported() == [1] * (awaited == "yes")


@pytest.mark.parametrize(
    ("heard", "rest"),
    [
        ([LINE], 0.0005),
        ([LINE] * 4, 0.002),
        ([LINE] * 99, 0.01),
        ([""] * 4, 0.0005),
        ([LINE, "x\techo"], 0.0005),
    ],
)
def test_a_worker_rests_longer_the_more_often_others_have_emptied_its_line(rig, heard, rest):
    rig.settle_down()
    for lines, expected in ((heard, rest), ([LINE], 0.0005)):
        rig.now += 0.1
        for line in lines:
            rig.dispatcher._hear_of_work(line)
        rig.settle_down()
        assert rig.dispatcher._time_to_rest() == pytest.approx(expected)


def test_an_outcome_that_is_waited_for_does_not_end_the_rest_after_an_outage(rig):
    rig.slots.resize(8)
    rig.settle_down({"jobs": [1, 2], "awaited": "yes"})
    first, second = rig.start()
    rig.finish(first)
    rig.settle_down(treadle.StoreUnavailable("It is away."))
    rig.finish(second)
    exchanges = len(rig.sent)
    assert rig.settle_down() == pytest.approx(0.1) and len(rig.sent) == exchanges


def test_the_outcomes_of_a_chain_go_at_once(rig):
    rig.begin_a_flow()
    rig.claim_and_finish(1)
    for key in (2, 3, 4):
        rig.claim_and_finish(key, details={key: Details(after=[key - 1])})
        assert rig.reported()[-1] == key


@pytest.mark.parametrize("awaited", ["unknown", "no"])
def test_a_pause_after_a_handover_shows_a_waiting_caller_if_the_store_cannot(rig, awaited):
    rig.begin_a_flow()
    rig.claim_and_finish(1), rig.claim_and_finish(2)
    rig.now += 0.002
    rig.hand_over(3)
    rig.finish(*rig.start())
    rig.now += 0.009
    rig.settle_down({"awaited": awaited})
    for key in (4, 5):
        rig.claim_and_finish(key)
    assert (5 in rig.reported()) == (awaited == "unknown")


def test_a_worker_offers_no_slots_while_jobs_come_many_at_a_time(rig):
    rig.settle_down({"jobs": list(range(1, 9))})
    for pause in (0.02, 0.04):
        rig.now += pause
        rig.dispatcher.wake()
        rig.settle_down()
    assert [bool(rig.sent[at][0].offer_for) for at in (0, -2, -1)] == [True, False, True]


def test_accepted_handovers_are_listed_until_an_exchange_is_confirmed(rig):
    rig.settle_down()
    rig.hand_over(7)
    rig.dispatcher.wake()
    rig.now += rig.settle_down(treadle.StoreUnavailable("The request was lost.")) + 0.01
    rig.settle_down()
    rig.dispatcher.wake()
    rig.settle_down()
    assert [(request.accepted, request.accepted_under) for request, _ in rig.sent[1:3]] == [([7], 1)] * 2
    assert rig.sent[3][0].accepted == []


def test_jobs_that_go_back_take_along_those_that_were_claimed_after_them(rig):
    rig.settle_down({"jobs": [1, 2]})
    rig.start()
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [3, 4]})
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [5, 6], "takes": 0.05})
    assert (rig.handed_back(), list(rig.slots.ready)) == ([3, 4, 5, 6], [])


def test_a_claim_that_a_limit_has_cut_short_is_not_repeated_and_its_report_is_not_delayed(rig):
    rig.begin_a_flow()
    rig.app.task(name="limited", limit=treadle.Limit(running=1))(lambda: None)
    line = line_of("default", "limited")
    rig.dispatcher.wake()
    rig.settle_down({"jobs": [1], "line": line})
    assert len(rig.sent) - rig.flow == 1
    for key in (1, 2, 3):
        rig.now += 0.001
        rig.finish(*rig.start())
        rig.settle_down({"jobs": [key + 1], "line": line})
        assert (len(rig.sent) - rig.flow, rig.reported()[-1]) == (key + 1, key)


def test_a_claim_that_ends_with_a_batch_is_followed_by_another(rig):
    rig.app.batch_task(name="batched", size=5)(lambda items: None)
    rig.settle_down({"jobs": [1], "line": line_of("default", "batched")})
    assert len(rig.sent) == 2


@pytest.mark.parametrize("reason", ["limit", "expiry"])
def test_a_slot_that_comes_free_after_its_report_is_filled(rig, reason):
    if reason == "limit":
        rig.app.task(name="limited", limit=treadle.Limit(running=2))(lambda: None)
    idle = []
    rig.dispatcher.listeners.append(lambda exchanged: idle.append(exchanged.idle))
    rig.settle_down({"jobs": [1, 2]})
    runs = rig.start()
    rig.dispatcher._prefetch._jobs = 10  # With no prefetch, it would not ask for jobs while it has no slot.
    rig.now += 0.006
    for run in runs:
        rig.settler.settle(run, b"result")
    rig.settle_down({"cut": reason == "expiry"})
    request, _ = rig.sent[-1]
    assert request.demand.jobs > request.demand.slots == 0 and not any(idle)
    rig.slots.release(runs[0])
    rig.settle_down({"jobs": [5]})
    assert [run.key for run in rig.start()] == [5]
