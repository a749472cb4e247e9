"""Sentinel and Cluster, while the primary changes under a worker."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.crc import key_slot

import treadle
from benchmarks.chaos.processes import free_port
from tests.faults.sites import PATIENCE
from tests.support import eventually

QUICK_SYNC = "repl-diskless-sync-delay 0"


def replicated(site, primary, replica):
    """Waits until the replica has everything that was written so far."""
    primary.admin.set(marker := f"{{{site.namespace}}}:marker", "1")
    offset = primary.admin.info("replication")["master_repl_offset"]
    primary.admin.delete(marker)

    def caught_up():
        state = replica.admin.info("replication")
        return state.get("master_link_status") == "up" and state["slave_repl_offset"] > offset

    eventually(caught_up, PATIENCE)


def assert_work_survives(site, primary, replica, fail_over):
    running = site.enqueue("gated", "running")
    site.worker("-c", 2, "--lease", 10)
    site.saw("start", "running")
    site.naps(200, 0.005)
    replicated(site, primary, replica)
    fail_over()
    eventually(lambda: replica.admin.info("replication")["role"] == "master", 2 * PATIENCE)
    after = asyncio.run(site.app.task_named("nap").aenqueue("after"))
    site.open("running")
    assert (running.result(PATIENCE), after.result(PATIENCE)) == (1, 1)
    site.settles_at(completed=202)
    assert (site.starts("running"), len(site.ledger.lines("up"))) == (1, 1)
    assert site.connect(site.url).queue().counts()["completed"] == 202


@pytest.mark.parametrize("fault", ["killed", "frozen", "demoted"])
def test_work_follows_a_sentinel_failover(bare_site, fault):
    primary = bare_site.server(QUICK_SYNC)
    replica = bare_site.server(f"replicaof 127.0.0.1 {primary.port}")
    replicated(bare_site, primary, replica)
    watch = (
        f"sentinel monitor jobs 127.0.0.1 {primary.port} 1",
        "sentinel down-after-milliseconds jobs 1000",
    )
    sentinel = bare_site.server(*watch, "sentinel failover-timeout jobs 3000", sentinel=True)
    eventually(lambda: [each for each in sentinel.admin.sentinel_slaves("jobs") if each["master-port"]])
    stopped = bare_site.server(sentinel=True)
    stopped.signal_all(signal.SIGSTOP if fault == "frozen" else signal.SIGKILL)
    site = bare_site.use(
        f"redis+sentinel://127.0.0.1:{stopped.port},127.0.0.1:{sentinel.port}/jobs?timeout=2"
    )

    def fail_over():
        if fault == "demoted":
            sentinel.admin.sentinel_failover("jobs")
        else:
            primary.signal_all(signal.SIGSTOP if fault == "frozen" else signal.SIGKILL)
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "jobs")
        eventually(lambda: int(sentinel.admin.execute_command(*question)[1]) == replica.port)
        time.sleep(1)  # how long clients may go on trusting Sentinel's last answer

    assert_work_survives(site, primary, replica, fail_over)


def cluster(site, owners, spare):
    """`owners` share the slots, and the first of them holds the namespace's."""
    buses = [free_port() for _ in range(owners + spare)]
    settings = ("cluster-enabled yes", "cluster-node-timeout 1500", "cluster-allow-replica-migration no")
    nodes = [site.server(*settings, QUICK_SYNC, f"cluster-port {bus}") for bus in buses]
    slot = key_slot(site.namespace.encode())
    for number, node in enumerate(nodes):
        node.id = node.admin.execute_command("CLUSTER", "MYID").decode()
        node.admin.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        if number < owners:
            share = [each for each in range(16384) if (each // 1024 - slot // 1024) % owners == number]
            node.admin.execute_command("CLUSTER", "ADDSLOTS", *share)
    for number, node in enumerate(nodes):
        for other, bus in list(zip(nodes, buses, strict=True))[:number]:
            node.admin.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
    for node in nodes:
        eventually(lambda node=node: b"cluster_state:ok" in node.admin.execute_command("CLUSTER", "INFO"))
    site.use(f"redis+cluster://127.0.0.1:{nodes[0].port},127.0.0.1:{nodes[1].port}?timeout=10")
    return nodes, slot


def test_work_follows_its_slot_to_another_shard(bare_site):
    site = bare_site
    (source, target), slot = cluster(site, 2, 0)
    with pytest.raises(treadle.TreadleError, match=r"redis\+cluster://"):
        site.connect(target.url).queues()
    site.app.store.set_many(values := {f"key-{each}": each for each in range(50)})
    assert source.admin.dbsize() and target.admin.dbsize()
    running = site.enqueue("gated", "running")
    site.worker("--lease", 10)
    site.saw("start")
    with ThreadPoolExecutor() as pool:
        producing = pool.submit(
            lambda: [site.enqueue("nap", "x" * (each % 4 * 900 + 1)) for each in range(400)]
        )
        site.saw("end", times=20)
        target.admin.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.admin.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source.admin.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 3):
            source.admin.migrate("127.0.0.1", target.port, keys, 0, 5000)
            time.sleep(0.01)
        for node in (target, source):
            node.admin.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
    site.open("running")
    assert {job.result(PATIENCE) for job in [running, *producing.result()]} == {1}
    assert (site.counts(), site.starts()) == ({"completed": 401}, 401)
    assert site.app.store.get_many(values) == values


def test_wake_ups_stay_on_their_shard_and_follow_its_slot(bare_site):
    site = bare_site
    (source, target), slot = cluster(site, 2, 0)
    heard = []

    def listens(node):
        return len(node.admin.execute_command("PUBSUB", "SHARDCHANNELS")) == 4

    with site.app.client.engine.wakeups.on_work(heard.append):
        eventually(lambda: listens(source))
        for node in (target, source):
            node.admin.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        target.admin.execute_command("CLUSTER", "BUMPEPOCH")
        eventually(lambda: listens(target))
        site.app.queues()  # The first use of a namespace tells any worker of 0.1.0 to upgrade, by PUBLISH.
        target.admin.config_resetstat()
        site.enqueue("nap", "job")
        eventually(lambda: "default\tnap" in heard)
    assert "cmdstat_publish" not in target.admin.info("commandstats")


def test_work_follows_a_cluster_failover(bare_site):
    (primary, *others, replica), _ = cluster(bare_site, 3, 1)
    replica.admin.execute_command("CLUSTER", "REPLICATE", primary.id)

    def known_as_replica(node):
        lines = node.admin.execute_command("CLUSTER", "NODES").decode().splitlines()
        return any(line.startswith(replica.id) and "slave" in line for line in lines)

    replicated(bare_site, primary, replica)
    eventually(lambda: all(map(known_as_replica, [primary, *others])))
    assert_work_survives(bare_site, primary, replica, lambda: primary.signal_all(signal.SIGKILL))


def test_work_goes_on_when_every_sentinel_has_gone(bare_site):
    primary = bare_site.server()
    sentinel = bare_site.server(f"sentinel monitor jobs 127.0.0.1 {primary.port} 1", sentinel=True)
    store = bare_site.connect(f"redis+sentinel://127.0.0.1:{sentinel.port}/jobs?timeout=1").store
    with pytest.raises(treadle.StoreUnavailable, match="does not know the service"):
        bare_site.connect(f"redis+sentinel://127.0.0.1:{sentinel.port}/other?timeout=0.3").queues()
    store.set("key", 1)
    sentinel.kill()
    primary.admin.client_kill_filter(_type="normal")
    time.sleep(1)
    assert store.get("key") == 1
