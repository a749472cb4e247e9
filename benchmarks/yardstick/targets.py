"""The job queue's speed targets, as ratios of one run's figures."""

from collections.abc import Iterator

from benchmarks.harness import Ratio
from benchmarks.yardstick.systems import SYSTEMS

STORES = {"Redis": ("treadle", "floor"), "SQLite": ("treadle-sqlite", "floor-sqlite")}


def ratios(results: dict[str, dict[str, float]]) -> Iterator[Ratio]:
    def figure(name: str, column: str) -> float | None:
        return results.get(name, {}).get(column)

    def beside(what: str, ours: str, column: str, other: str, target: float, at_most: bool = False) -> Ratio:
        return Ratio(what, figure(ours, column), other, figure(other, column), target, at_most)

    def beside_best(what: str, ours: str, column: str, target: float) -> Ratio:
        def comparable(name: str) -> bool:
            peer, treadle = SYSTEMS[name], SYSTEMS[ours]
            same_client = column != "one" or peer.async_client == treadle.async_client
            return peer.is_peer and peer.store == treadle.store and same_client and column in results[name]

        best = max(filter(comparable, results), key=lambda name: results[name][column], default="best peer")
        return beside(what, ours, column, best, target)

    yield beside_best("drain, Redis, threads", "treadle", "drain", 2)
    yield beside_best("drain, Redis, async", "treadle-async", "drain", 2)
    yield beside_best("drain, SQLite", "treadle-sqlite", "drain", 8)
    yield beside_best("bulk enqueue, Redis", "treadle", "bulk", 2)
    yield beside_best("bulk enqueue, SQLite", "treadle-sqlite", "bulk", 2)
    yield beside_best("50 async enqueuers, Redis", "treadle-async", "crowd", 2.5)
    yield beside_best("one enqueue, Redis, sync", "treadle", "one", 0.85)
    yield beside_best("one enqueue, Redis, async", "treadle-async", "one", 1.1)
    yield beside("one enqueue, SQLite", "treadle-sqlite", "one", "floor-sqlite", 0.8)
    for store, (ours, floor) in STORES.items():
        yield beside(f"enqueue to start, ms, {store}", ours, "p50", floor, 2, at_most=True)
        deep, usual = figure(ours, "deep_drain"), figure(ours, "drain")
        yield Ratio(f"drain of a million, {store}", deep, "of 100,000", usual, 0.8)
        yield Ratio.limit(f"bytes a queued job, {store}", figure(ours, "store"), 320)
        yield Ratio.limit(f"idle worker, MB, {store}", figure(ours, "idle_rss"), 50)
        yield Ratio.limit(f"idle worker, % of a core, {store}", figure(ours, "idle_cpu"), 1)
    yield Ratio.limit(
        "import treadle, ms", figure("treadle", "import") or figure("treadle-sqlite", "import"), 100
    )
