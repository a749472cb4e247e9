"""The job queues that are compared, and what each cannot do."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.environments import node_with, python_with

ADAPTERS = Path(__file__).resolve().parent / "adapters"
PACKAGES = {
    "treadle": "-c requirements.lock -e .[postgres] pydantic",
    "floor": "redis hiredis msgspec uvloop",
    "mayu": "mayu pydantic",
    "bullmq": "bullmq ioredis",
    "ardiq": "ardiq uvloop pydantic",
    "blitzq": "blitzq hiredis uvloop pydantic",
    "huey": "huey redis hiredis pydantic",
    "flexiq": "flexiq pydantic",
    "graphile-worker": "graphile-worker",
    "gylo": "gylo>=0.1.0a1 asyncpg uvloop",
    "pgqueuer": "pgqueuer[asyncpg] uvloop",
    "celery": "celery[redis] hiredis",
    "dramatiq": "dramatiq[redis] hiredis",
    "rq": "rq hiredis",
    "saq": "saq[hiredis] uvloop typing-extensions",
    "streaq": "streaq uvloop",
    "taskiq": "taskiq taskiq-redis hiredis uvloop",
}
PEERS = [name for name in PACKAGES if name not in ("treadle", "floor")]
USUAL_PEERS = [name for name in PEERS if name not in ("dramatiq", "rq", "saq", "streaq", "taskiq")]


class System(NamedTuple):
    name: str
    engine: str
    interface: str  # of its client, and of its jobs unless a workload says otherwise
    pace: int  # roughly the plain jobs that it drains in a second, which only sizes its trials
    lacks: Mapping[str, str] | None = (
        None  # why it cannot do a workload; None: it is set up for plain jobs only
    )

    def __hash__(self) -> int:
        return hash(self[:3])

    @property
    def is_peer(self) -> bool:
        return self.name in PEERS

    @property
    def command(self) -> list[str]:
        return self._installed()[0]

    @property
    def label(self) -> str:
        return f"{self.name} {self._installed()[1]}".strip()

    def _installed(self) -> tuple[list[str], str]:
        [adapter] = ADAPTERS.glob(f"with_{self.name}.*")
        install = node_with if adapter.suffix == ".cjs" else python_with
        interpreter, version = install(self.name, PACKAGES[self.name])
        return [*interpreter, str(adapter)], version


def treadle(engine: str, interface: str = "sync") -> System:
    return System("treadle", engine, interface, 130_000, {})


def floor(engine: str) -> System:
    return System("floor", engine, "sync", 100_000)


_NOT_PYTHON = dict.fromkeys(("pydantic", "cpu"), "cannot run this Python job")
_HUEY = {"queues": "serves one queue a consumer", "sleep-async": "has no async jobs"}
_JIT = 4  # Node's trials are this much longer, since it speeds up as it compiles.
RIVALS = [
    System("mayu", "redis", "sync", 30_000, {"priorities": "orders only whole queues"}),
    System(
        "bullmq", "redis", "async", _JIT * 20_000, _NOT_PYTHON | {"sleep-threads": "has no threads for jobs"}
    ),
    System("ardiq", "redis", "async", 15_000, {"priorities": "has only a list of named levels"}),
    System("blitzq", "redis", "async", 15_000, {"priorities": "has only three levels"}),
    System("huey", "sqlite", "sync", 7_000, _HUEY),
    System("flexiq", "sqlite", "sync", 2_000, {}),
    System("graphile-worker", "postgres", "async", _JIT * 40_000, _NOT_PYTHON),
    System("gylo", "postgres", "async", 15_000, {}),
    System("pgqueuer", "postgres", "async", 20_000, {}),
    System("celery", "redis", "sync", 2_000),
    System("dramatiq", "redis", "sync", 5_000),
    System("rq", "redis", "sync", 1_000),
    System("saq", "redis", "async", 3_000),
    System("streaq", "redis", "async", 5_000),
    System("taskiq", "redis", "async", 5_000),
]
