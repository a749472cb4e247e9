"""The limit, not a product: the least that a crash-safe priority queue with a record per job must do.

One call settles the finished jobs under a fence and claims the next ones. No retries, limits, cron,
events, validation or error handling, so a real system can come near these figures but not pass them far.
"""

import collections
import itertools
import queue
import sqlite3
import threading
import time

import msgspec
import probe
import redis
import verbs

AHEAD = 256
encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
ids = (f"{time.time_ns():016x}{n & 0xFFFF:04x}" for n in itertools.count())

INSERT = """
local rows, scores = cmsgpack.unpack(ARGV[1]), {}
for i = 1, #rows, 2 do scores[i] = '0'; scores[i + 1] = rows[i] end
redis.call('HSET', KEYS[1], unpack(rows))
redis.call('ZADD', KEYS[2], unpack(scores))
redis.call('LPUSH', KEYS[5], 1); redis.call('LTRIM', KEYS[5], 0, 0)
"""
EXCHANGE = """
local done, results, now = cmsgpack.unpack(ARGV[1]), cmsgpack.unpack(ARGV[2]), redis.call('TIME')[1]
if #done > 0 then
  local owners, kept, times = redis.call('HMGET', KEYS[3], unpack(done)), {}, {}
  for i, id in ipairs(done) do
    if owners[i] == ARGV[4] then
      local n = #kept
      kept[n + 1], kept[n + 2], times[n + 1], times[n + 2] = id, results[i], now, id
    end
  end
  redis.call('HDEL', KEYS[3], unpack(done))
  redis.call('HSET', KEYS[4], unpack(kept))
  redis.call('ZADD', KEYS[6], unpack(times))
end
local popped, claimed, owned = redis.call('ZPOPMIN', KEYS[2], ARGV[3]), {}, {}
if #popped == 0 then return cmsgpack.pack({{}, {}}) end
for i = 1, #popped, 2 do claimed[#claimed + 1] = popped[i]; owned[i] = popped[i]; owned[i + 1] = ARGV[4] end
redis.call('HSET', KEYS[3], unpack(owned))
return cmsgpack.pack({claimed, redis.call('HMGET', KEYS[1], unpack(claimed))})
"""


class Redis:
    keys = ("jobs", "ready", "running", "results", "wake", "finished")
    pack = staticmethod(msgspec.json.encode)
    unpack = staticmethod(msgspec.json.decode)

    def __init__(self):
        client = redis.Redis(port=probe.trial.port)
        self.scripts = client.script_load(INSERT), client.script_load(EXCHANGE)
        self.wire = client.connection_pool.get_connection()
        self.client = client  # dropping it would close the connection

    def call(self, *words):
        self.wire.send_command(*words)
        return self.wire.read_response()

    def insert(self, rows):
        flat = [part for job_id, body in rows for part in (job_id, body.decode())]
        self.call("EVALSHA", self.scripts[0], 6, *self.keys, encode(flat))

    def exchange(self, done, want):
        settled = encode([job_id for job_id, _ in done]), encode([r.decode() for _, r in done])
        claimed = self.call("EVALSHA", self.scripts[1], 6, *self.keys, *settled, want, "w")
        return list(zip(*decode(claimed), strict=True))

    def wait(self):
        self.call("BLPOP", "wake", 1)


class SQLite:
    pack, unpack = staticmethod(encode), staticmethod(decode)

    def __init__(self):
        self.db = sqlite3.connect("floor.db", isolation_level=None, check_same_thread=False)
        self.db.executescript(f"""
            PRAGMA journal_mode=WAL; PRAGMA synchronous={"NORMAL" if probe.trial.verb == "work" else "FULL"};
            CREATE TABLE IF NOT EXISTS jobs(seq INTEGER PRIMARY KEY, id TEXT UNIQUE, queue TEXT, priority INT,
                state INT, owner TEXT, at REAL, body BLOB, result BLOB);
            CREATE INDEX IF NOT EXISTS ready ON jobs(queue, state, priority DESC, seq);""")

    def insert(self, rows):
        self.db.execute("BEGIN IMMEDIATE")
        self.db.executemany(
            "INSERT INTO jobs(id, queue, priority, state, body) VALUES(?, 'q', 0, 0, ?)", rows
        )
        self.db.execute("COMMIT")

    def exchange(self, done, want):
        self.db.execute("BEGIN IMMEDIATE")
        self.db.executemany("UPDATE jobs SET state=2, result=?2 WHERE seq=?1 AND owner='w'", done)
        claimed = self.db.execute(
            "UPDATE jobs SET state=1, owner='w', at=? WHERE seq IN (SELECT seq FROM jobs "
            "WHERE queue='q' AND state=0 ORDER BY priority DESC, seq LIMIT ?) RETURNING seq, body",
            (time.time(), want),
        ).fetchall()
        self.db.execute("COMMIT")
        return claimed

    def wait(self):
        seen = self.db.execute("PRAGMA data_version").fetchone()
        for _ in range(100):
            if self.db.execute("PRAGMA data_version").fetchone() != seen:
                return
            time.sleep(0.001)


store = SQLite() if probe.ON_SQLITE else Redis()


def bulk(calls):
    store.insert([(next(ids), store.pack(("job", call.args, {}, time.time()))) for call in calls])


def work():
    todo, done, drained = queue.SimpleQueue(), collections.deque(), threading.Event()

    def run():
        while True:
            job_id, body = todo.get()
            _, args, kwargs, _ = store.unpack(body)
            done.append((job_id, store.pack((probe.plain(*args, **kwargs), time.time()))))
            if todo.empty():
                drained.set()

    for _ in range(probe.SLOTS):
        threading.Thread(target=run, daemon=True).start()
    while True:
        jobs = store.exchange([done.popleft() for _ in range(len(done))], AHEAD)
        drained.clear()
        for job in jobs:
            todo.put(job)
        drained.wait() if jobs else store.wait()


verbs.main(work=work, one=lambda call: bulk([call]), bulk=bulk)
