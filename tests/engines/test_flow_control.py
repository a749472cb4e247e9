"""Seeded mixes of lanes, quotas, unique jobs and dependencies, on the engines side by side.

Where every job has a priority of its own, only one order is right, so the engines must agree on everything.
Where priorities tie, lanes may take turns differently, and each engine is held to the invariants alone.
"""

import random
from collections import Counter, defaultdict

import psycopg
import pytest
import redis

from tests.engines.test_state_machine import DELAY, KEEP_AGE, LEASE, TICK, Side
from treadle.client.actions import APPLIES_TO
from treadle.client.reads import read_jobs
from treadle.engines.ops import run
from treadle.engines.records import Demand, Detail, Gate, Placement, Quota, line_of, split_line
from treadle.model.jobs import State

SEEDS = [*range(24), 58, 271]  # the last two reach rare states
SHARED, SHARED_LANES = Quota("shared", running=2), Quota("shared lanes", running=1, ordered=True)
GATES = {
    "plain": None,
    "left": Gate(limit=SHARED),
    "right": Gate(limit=SHARED, lane_limit=Quota("right", running=1)),
    "rated": Gate(limit=Quota("rated", rate=2, period=DELAY)),
    "paced": Gate(lane_limit=Quota("paced", running=2, rate=3, period=DELAY)),
    "debit": Gate(lane_limit=SHARED_LANES),
    "credit": Gate(limit=Quota("credit", running=1), lane_limit=SHARED_LANES),
}
ENDINGS = [*[State.COMPLETED] * 3, State.PROCESSING, State.FAILED, State.SCHEDULED, State.PENDING]
ACTIVE, DEAD = (State.PENDING, State.PROCESSING), (State.FAILED, State.CANCELLED)


def quotas_of(job):
    gate = GATES[split_line(job["line"])[1]] or Gate()
    scoped = {(gate.limit, ""), (gate.lane_limit, job["lane"] or "")}
    return [(quota, lane) for quota, lane in scoped if quota]


def jobs_of(side):
    number = {key: at for at, key in enumerate(side.keys)}
    return {
        number[record.key]: {
            "line": record.line,
            "state": record.state,
            "priority": record.priority,
            "body": record.body,
            "session": record.session,
            "lane": record.details.lane,
            "unique": record.details.unique,
            "after": [number[key] for key in record.details.after or ()],
        }
        for record in run(read_jobs(side.engine, side.keys, Detail.FULL))
    }


class Trial:
    def __init__(self, urls, seed, *, ties):
        self.sides, self.chance, self.ties = [Side(url) for url in urls], random.Random(seed), ties
        self.in_bulk = seed % 5 == 4
        self.tasks = self.chance.sample(sorted(GATES), self.chance.randint(1, 4))
        self.odds = defaultdict(lambda: self.chance.choice([0, 0.2, 0.6]))  # each seed has its own mix
        self.jobs, self.completed, self.count = {}, set(), 0
        self.running = {"one": {}, "two": {}}  # until it is reported, even a cancelled job is running
        self.now, self.starts, self.heads = 0, defaultdict(list), {}

    def sometimes(self, feature):
        return self.odds[feature] > self.chance.random()

    def on_each(self, action, *story):
        print(*story)  # shown if the test fails
        first, *others = map(action, self.sides)
        assert all(other == first for other in others)
        return first

    def look(self):
        for side in self.sides:
            run(side.engine.change("cancel", [], APPLIES_TO["cancel"], ""))  # endings travel a step a call
        views = [jobs_of(side) for side in self.sides]
        self.jobs = jobs = {}
        for number in sorted(set().union(*views)):
            first, *others = kept = [view[number] for view in views if number in view]
            assert all(other == first for other in others), (number, kept)
            if len(kept) == len(views):
                jobs[number] = first
            else:  # one engine may keep a result for its dependants a round longer
                assert first["state"] is State.COMPLETED, (number, kept)
        self.completed |= {n for n, job in jobs.items() if job["state"] is State.COMPLETED}
        self.heads = {
            lane: n for lane, n in self.heads.items() if n in jobs and not jobs[n]["state"].finished
        }
        active = [job for n, job in jobs.items() if job["state"] in ACTIVE or n in self.heads.values()]
        holders = Counter(job["unique"] for job in active if job["unique"])
        assert max(holders.values(), default=0) <= 1
        for number, job in jobs.items():
            unmet = set(job["after"]) - self.completed
            if job["state"] is State.WAITING:
                assert unmet or holders[job["unique"]], f"{number} waits for nothing"
                assert all(n in jobs and jobs[n]["state"] not in DEAD for n in unmet), (
                    f"{number} waits in vain"
                )
            else:
                assert job["state"] in DEAD or not unmet, f"{number} did not wait"

    def insert(self):
        chance, task = self.chance, self.chance.choice(self.tasks)
        self.count += 1
        options = {"priority": self.sometimes("urgent") * 1000 - (0 if self.ties else self.count)}
        options["lane"] = chance.choice(["x", "x", "y", "z", None])
        options["expires"] = DELAY if self.sometimes("expires") else None
        options["delay"] = DELAY * self.sometimes("delay")
        after = []
        if self.sometimes("unique"):
            options["unique"] = f"{task}\t{chance.choice('kl')}"
            if self.sometimes("debounce"):
                options |= {"delay": 0, "debounce": DELAY, "max_wait": chance.choice([None, 2 * DELAY])}
        elif self.jobs and self.sometimes("after"):
            after = chance.sample(sorted(self.jobs), min(len(self.jobs), chance.randint(1, 3)))
        line = line_of("b" if self.sometimes("other queue") else "a", task)
        bodies = [b"%d" % self.count] * (chance.randint(1, 4) if self.ties and "unique" not in options else 1)
        self.on_each(
            lambda side: side.insert(
                [(Placement(line, after=tuple(side.keys[n] for n in after), **options), bodies)]
            ),
            *("insert", len(self.sides[0].keys), line, options, after),
        )

    def exchange(self, session=None, endings=ENDINGS, wanted=None):
        session = session or self.chance.choice(["one", "two"])
        running, self.count = self.running[session], self.count + 1
        ends = {n: (job["line"], self.chance.choice(endings)) for n, job in running.items()}
        for number, (_, end) in ends.items():
            if end is not State.PROCESSING:
                del running[number]
        wanted = self.chance.choice([0, 1, 3, 8]) if wanted is None else wanted
        gates = {task: gate for task, gate in GATES.items() if gate}

        def turn(jobs, ends):
            self.count += 1
            demand = Demand(jobs, jobs, self.tasks, gates)
            claimed = self.on_each(
                lambda side: side.exchange(session, self.count, LEASE, demand, list(running), ends, b"r")[
                    "claimed"
                ],
                *("exchange", session, jobs, ends),
            )
            self.look()
            return claimed

        turn(0, ends)  # apart from the claim, so that what was pending before it is known
        pending = {n: job for n, job in self.jobs.items() if job["state"] is State.PENDING}
        claimed = turn(wanted, {})
        print("claimed", claimed)
        for number in claimed:
            self.start(session, number, pending)
        if wanted and not claimed:
            assert not [n for n in pending if self.may_start(n)], "jobs are held back for no reason"

    def may_start(self, number):
        others = [job for running in self.running.values() for job in running.values()]
        for scope in quotas_of(self.jobs[number]):
            quota = scope[0]
            if (
                (quota.running and sum(scope in quotas_of(job) for job in others) >= quota.running)
                or (
                    quota.rate
                    and sum(at > self.now - quota.period for at in self.starts[scope]) >= quota.rate
                )
                or self.heads.get(scope, number) != number
            ):
                return False
        return True

    def start(self, session, number, pending):
        assert self.may_start(number), f"{number} is over a limit, or ahead of its lane's head"
        job = pending.pop(number, self.jobs[number])
        lane = [
            n for n, other in pending.items() if (other["line"], other["lane"]) == (job["line"], job["lane"])
        ]
        if number not in self.heads.values():
            assert all((-job["priority"], number) < (-pending[n]["priority"], n) for n in lane), (
                "out of order"
            )
        self.running[session][number] = job
        for scope in quotas_of(job):
            self.starts[scope].append(self.now)
            if scope[0].ordered:
                self.heads[scope] = number

    def change(self, action=None, chosen=None):
        action = action or self.chance.choice(["cancel", "retry", "retry", "delete"])
        among = [n for n, job in self.jobs.items() if job["state"] in APPLIES_TO[action]]
        most = 6 if self.in_bulk else 1
        chosen = sorted(self.chance.sample(among, min(len(among), most))) if chosen is None else chosen
        self.on_each(
            lambda side: run(
                side.engine.change(action, [side.keys[n] for n in chosen], APPLIES_TO[action], "again\n")
            ),
            *(action, chosen),
        )

    def release(self, session=None):
        session, note = session or self.chance.choice(["one", "two"]), self.chance.choice(["", "lost\n"])
        self.running[session].clear()
        self.on_each(
            lambda side: run(side.engine.release(session, note, if_expired=False)), "release", session, note
        )

    def advance(self, ticks=None):
        span = (ticks or self.chance.randint(1, 2)) * TICK
        self.now += span
        self.on_each(lambda side: run(side.engine.advance_clock(span)), "advance", span // TICK)

    def play(self):
        moves = [*[self.insert] * 7, *[self.exchange] * 5, *[self.change] * 3, self.release, self.advance]
        for _ in range(70):
            self.chance.choice(moves)()
            self.look()
        self.release("two")
        self.look()
        for _ in range(2 * len(self.jobs) + 2):
            self.exchange("one", [State.COMPLETED], 8)
            if not self.running["one"]:
                if all(job["state"].finished for job in self.jobs.values()):
                    break
                self.advance(2)
        assert not {n: job for n, job in self.jobs.items() if not job["state"].finished}, "they wait for ever"
        self.change("delete", [n for n, job in self.jobs.items() if job["state"] is State.FAILED])
        for _ in range(2):
            self.advance(KEEP_AGE // TICK + 1)
            self.exchange("one")
        self.release("one")
        assert self.jobs == {}


def leftovers(side, url):
    """What is still stored, but for the namespace's own record and keys that expire by themselves."""
    if url == "memory://":
        database = side.engine.database

        def filled(connection):
            tables = [
                name for (name,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
            ]
            assert len(tables) > 10
            return [name for name in tables if connection.execute(f'SELECT 1 FROM "{name}"').get]

        return [
            name
            for name in database.durable.use(filled)
            if not name.endswith(("meta", "lines", "tallies", "journals_size"))
        ]
    if url.startswith("postgres"):
        schema = side.engine.wire.schema
        with psycopg.connect(url) as database:
            tables = database.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema]
            ).fetchall()
            assert len(tables) > 10
            kept = ("meta", "receipts", "lines", "tally_totals", "tally_changes", "logs_size", "outbox_batch")
            return [
                name
                for (name,) in tables
                if name not in kept and database.execute(f'SELECT FROM "{schema}".{name}').rowcount
            ]
    with redis.Redis.from_url(url, decode_responses=True) as server:
        keys = server.keys(f"{{{side.namespace}}}:*")
        assert keys
        return [key for key in keys if not key.endswith(":meta") and server.ttl(key) == -1]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mix_keeps_every_promise_and_leaves_nothing(redis_url, postgres_url, seed):
    every, ties = ["memory://", redis_url, postgres_url], seed % 3 == 2
    for urls in [[url] for url in every] if ties else [every]:
        trial = Trial(urls, seed, ties=ties)
        try:
            trial.play()
            assert [leftovers(side, url) for side, url in zip(trial.sides, urls, strict=True)] == [[]] * len(
                urls
            )
        finally:
            for side in trial.sides:
                side.engine.close()
