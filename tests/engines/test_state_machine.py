"""Drives the engines' protocol at random, and holds the engines to each other and to invariants."""

import re
import uuid
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from treadle.client.actions import APPLIES_TO
from treadle.client.inserts import together
from treadle.client.reads import read_jobs
from treadle.engines import open_engine
from treadle.engines.keys import consecutive
from treadle.engines.ops import run
from treadle.engines.records import (
    MICRO,
    Completions,
    Demand,
    Detail,
    Exchange,
    Gate,
    Placement,
    Query,
    Report,
    Retention,
    Settlement,
    line_of,
    split_line,
)
from treadle.model.errors import DuplicateJob
from treadle.model.jobs import State

# No number of ticks comes near a delay or the retention, so real time never decides anything.
TICK, DELAY, KEEP_AGE, LEASE = (seconds * MICRO for seconds in (700, 1000, 1800, 3600))
QUEUES, TASKS, ALIASES = ["a", "b"], ["s", "t"], ["x", "y"]

queues, tasks, sessions = st.sampled_from(QUEUES), st.sampled_from(TASKS), st.sampled_from(["one", "two"])
placements = st.builds(
    Placement,
    line=st.builds(line_of, queues, tasks),
    priority=st.sampled_from([0, 0, 1, -1, 2**53, -(2**53)]),
    delay=st.sampled_from([0, 0, DELAY]),
    at=st.none(),
    alias=st.sampled_from([None, None, *ALIASES]),
    on_conflict=st.sampled_from(["keep", "replace", "error"]),
)
blobs = st.sampled_from([b"\0", b"a\nb\xff", b"\xc3" * 3000])
demands = st.builds(
    Demand,
    jobs=st.sampled_from([3, 1, 0, 8]),
    slots=st.integers(0, 3),
    tasks=st.sampled_from([TASKS, TASKS, ["s"]]),
    gates=st.sampled_from([{}, {}, {"t": Gate(no_prefetch=True)}]),
    queues=st.sampled_from([None, None, ["b"]]),
    after_queue=st.sampled_from(["", *QUEUES]),
)
ENDINGS = [State.COMPLETED, State.PROCESSING, State.FAILED, State.SCHEDULED, State.PENDING]


def without_times(history):
    """An engine writes the times of a cancelled attempt itself, and they differ between engines."""
    return re.sub(r',"started":[\d.]+,"finished":[\d.]+', "", history)


class Side:
    """One engine. Keys differ between engines, so it speaks of jobs by their number in order of arrival."""

    def __init__(self, url):
        self.namespace = f"machine-{uuid.uuid4().hex}"
        self.engine = open_engine(url, self.namespace)
        self.keys = []

    def numbers(self, keys):
        return [self.keys.index(key) for key in keys]

    def insert(self, groups):
        try:
            jobs = together((where, body) for where, bodies in groups for body in bodies)
            if len(jobs.bodies) == 1 and jobs.plain:
                inserted = consecutive(run(self.engine.insert_one(*jobs.placements, *jobs.bodies)), 1)
            else:
                inserted = run(self.engine.insert(jobs))
        except DuplicateJob as error:
            return error.job_id
        for key, new in zip(inserted.keys, inserted.new, strict=True):
            if new:
                assert key > max(self.keys, default=0)
                self.keys.append(key)
        return list(zip(self.numbers(inserted.keys), inserted.new, strict=True))

    def exchange(self, session, number, lease, demand, holding, endings, result):
        report = Report()
        for job, (line, ending) in endings.items():
            key = self.keys[job]
            if ending is State.COMPLETED:
                done = report.completed.setdefault(line, Completions([], []))
                done.keys.append(key)
                done.results.append(result)
            elif ending is State.PROCESSING:
                report.progress[key] = f'{{"done": {number}}}'
            else:
                history = None if ending is State.PENDING else f"turn {number}\n"
                delay, failure = (
                    DELAY * (ending is State.SCHEDULED),
                    "cause" if ending is State.FAILED else None,
                )
                report.settled.append(Settlement(key, ending, delay, history, failure=failure))
        turn = Exchange(session, number, lease, demand)
        if holding is not None:
            turn.holding, turn.profile = [self.keys[job] for job in holding], "profile"
        reply = run(self.engine.exchange(turn, report))
        run(self.engine.prune(Retention(KEEP_AGE, 10**6, 2**30)))
        claims = reply.claims
        return {
            "claimed": self.numbers(claims.keys) if claims else [],
            "calls": claims and list(zip(claims.lines, claims.bodies, strict=True)),
            "revoked": self.numbers(reply.revoked),
            "stale": reply.stale,
            "expired": sorted(reply.expired),
            "has_timer": reply.next_due is not None,
        }

    def jobs(self):
        return {
            self.keys.index(record.key): {
                "line": record.line,
                "state": record.state,
                "priority": record.priority,
                "body": record.body,
                "result": record.result,
                "session": record.session,
                "alias": record.details.alias,
                "history": without_times(record.details.history),
                "progress": record.details.progress,
                "has_due": record.details.due is not None,
            }
            for record in run(read_jobs(self.engine, self.keys, Detail.FULL))
        }


class Engines(RuleBasedStateMachine):
    def __init__(self, urls):
        super().__init__()
        self.sides = [Side(url) for url in urls]
        self.jobs, self.paused, self.turns = {}, set(), 0
        self.believes = {"one": {}, "two": {}}  # what each worker thinks that it holds, and their lines

    def teardown(self):
        """Whatever was left waiting on the clock shows now."""
        self.advance_clock(3)
        self.jobs = self.agreed(Side.jobs)
        self.exchange("one", Demand(8, 8, TASKS), "truly", LEASE, [], b"")
        self.every_view_shows_the_same_jobs()
        for side in self.sides:
            side.engine.close()

    def agreed(self, action):
        first, *others = map(action, self.sides)
        assert all(other == first for other in others), (first, others)
        return first

    @rule(
        wanted=st.lists(
            st.tuples(placements, st.lists(blobs, min_size=1, max_size=4)), min_size=1, max_size=3
        )
    )
    def insert(self, wanted):
        groups = [(where, bodies[:1] if where.single else bodies) for where, bodies in wanted]
        if isinstance(self.agreed(lambda side: side.insert(groups)), str):
            assert self.agreed(Side.jobs) == self.jobs

    @precondition(lambda self: self.jobs)
    @rule(
        session=sessions,
        demand=demands,
        resync=st.sampled_from(["truly", "no", "no", "forgetting one"]),
        lease=st.sampled_from([LEASE, LEASE, -LEASE]),
        ends=st.lists(st.sampled_from(ENDINGS), min_size=2, max_size=6),
        result=blobs,
    )
    def exchange(self, session, demand, resync, lease, ends, result):
        self.turns += 1
        believed = self.believes[session]
        endings = {job: (line, end) for (job, line), end in zip(believed.items(), ends, strict=False)}
        for job, (_, end) in endings.items():
            if end is not State.PROCESSING:
                del believed[job]
        if resync == "forgetting one" and believed:
            believed.popitem()
        holding = None if resync == "no" else list(believed)
        reply = self.agreed(
            lambda side: side.exchange(session, self.turns, lease, demand, holding, endings, result)
        )
        before, after = self.jobs, self.agreed(Side.jobs)
        for job in reply["revoked"]:
            del believed[job]
        believed |= {job: after[job]["line"] for job in reply["claimed"]}

        for job, was in before.items():
            if was["session"] not in (None, session) or was["state"] is State.FAILED:
                assert after[job] == was
            elif endings.get(job, (None, None))[1] is State.COMPLETED and was["session"]:
                assert (after[job]["state"], after[job]["result"]) == (State.COMPLETED, result)
            elif not was["state"].finished:
                assert after[job]["result"] is None
        if not reply["stale"]:
            assert believed.keys() == {job for job in after if after[job]["session"] == session}
            self.check_claims(reply["claimed"], demand, after)

    def check_claims(self, claimed, demand, jobs):
        waiting = [job for job in jobs if jobs[job]["state"] is State.PENDING or job in claimed]
        in_turn = []
        for queue in sorted(
            set(demand.queues or QUEUES) - self.paused, key=lambda q: (q <= demand.after_queue, q)
        ):
            lines = [line_of(queue, task) for task in demand.tasks]
            offered = [job for job in waiting if jobs[job]["line"] in lines]
            in_turn += sorted(offered, key=lambda job: (-jobs[job]["priority"], job))
        no_prefetch = (
            place
            for place, job in enumerate(in_turn)
            if place >= demand.slots and split_line(jobs[job]["line"])[1] in demand.gates
        )
        assert claimed == in_turn[: min(demand.jobs, next(no_prefetch, demand.jobs))]

    @rule(session=sessions, if_expired=st.booleans(), note=st.sampled_from(["", "lost\n"]))
    def release(self, session, if_expired, note):
        assert self.agreed(lambda side: run(side.engine.release(session, note, if_expired=if_expired)))
        if not if_expired:
            assert all(job["session"] != session for job in self.agreed(Side.jobs).values())

    @rule(session=sessions)
    def renew(self, session):
        self.agreed(lambda side: run(side.engine.renew([session], LEASE)))

    @precondition(lambda self: self.jobs)
    @rule(action=st.sampled_from(sorted(APPLIES_TO)), data=st.data())
    def change(self, action, data):
        chosen = data.draw(st.sets(st.sampled_from(range(len(self.sides[0].keys))), min_size=1, max_size=4))
        states = APPLIES_TO[action]
        changed = self.agreed(
            lambda side: run(
                side.engine.change(action, [side.keys[job] for job in chosen], states, "again\n")
            )
        )
        assert changed[0] == len(chosen)
        assert changed[1] == sum(self.jobs[job]["state"] in states for job in chosen & self.jobs.keys())

    @rule(queue=queues, paused=st.booleans())
    def pause(self, queue, paused):
        self.agreed(lambda side: run(side.engine.pause(queue, paused)))
        self.paused = self.paused | {queue} if paused else self.paused - {queue}

    @rule(ticks=st.integers(1, 3))
    def advance_clock(self, ticks):
        self.agreed(lambda side: run(side.engine.advance_clock(ticks * TICK)))

    @precondition(lambda self: self.jobs)
    @rule(
        states=st.just(list(State)) | st.lists(st.sampled_from(State), unique=True),
        queue=st.none() | queues,
        task=st.none() | tasks,
        sort=st.sampled_from(["created", "priority"]),
        descending=st.booleans(),
        offset=st.integers(0, 9),
    )
    def select(self, states, queue, task, sort, descending, offset):
        lines = [line_of(q, t) for q in QUEUES for t in TASKS if queue in (None, q) and task in (None, t)]
        matching = [
            number for number, job in self.jobs.items() if job["state"] in states and job["line"] in lines
        ]
        matching.sort(
            key=lambda n: n if sort == "created" else (self.jobs[n]["priority"], -n), reverse=descending
        )
        for side in self.sides:
            keys, total = run(
                side.engine.select(Query(tuple(states), queue, task, sort, descending), offset, 5)
            )
            assert (side.numbers(keys), total) == (matching[offset : offset + 5], len(matching))

    @invariant()
    def every_view_shows_the_same_jobs(self):
        self.jobs = self.agreed(Side.jobs)
        jobs = self.jobs.values()
        assert all((job["session"] is not None) == (job["state"] is State.PROCESSING) for job in jobs)
        live = self.agreed(
            lambda side: {
                each.name: (each.holds, each.lease_left < 0) for each in run(side.engine.sessions())
            }
        )
        held = Counter(job["session"] for job in jobs if job["session"])
        assert held == Counter({name: holds for name, (holds, _) in live.items()})
        for side in self.sides:
            tallies, paused = run(side.engine.tallies())
            assert {(t.line, t.state): t.jobs for t in tallies} == Counter(
                (j["line"], j["state"]) for j in jobs
            )
            assert set(paused) == self.paused
            groups, failed = run(side.engine.failures.tallies())
            by_task = Counter(split_line(j["line"])[1] for j in jobs if j["state"] is State.FAILED)
            assert ({each.group: each.jobs for each in groups}, failed) == (
                {f"{task}\tcause": count for task, count in by_task.items()},
                by_task.total(),
            )
            for alias in ALIASES:
                holders = [side.keys[number] for number, job in self.jobs.items() if job["alias"] == alias]
                assert [run(side.engine.find(alias, None))] == (holders or [None])
                assert run(side.engine.find_all(["none", alias])) == [None, *(holders or [None])]


def test_the_engines_agree(redis_url, postgres_url):
    run_state_machine_as_test(
        lambda: Engines(["memory://", redis_url, postgres_url]),
        settings=settings(
            max_examples=30,
            stateful_step_count=50,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
