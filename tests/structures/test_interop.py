"""Sharing Redis with other programs: rpq's and RPipe's formats, the Lua script, and redis-py clients."""

import asyncio
import json
import socket
import subprocess
from importlib.resources import files
from urllib.parse import urlsplit

import pytest
import redis
import redis.asyncio
import trustme

import treadle
from benchmarks.harness import redis_server, running
from tests.support import drain
from treadle.moving import migrate


@pytest.fixture(scope="module")
def own_url():
    with redis_server() as url:
        yield url


@pytest.fixture
def client(own_url):
    with redis.Redis.from_url(own_url) as client:
        client.flushall()
        yield client


@pytest.fixture
def app(own_url, client):
    return treadle.App(own_url)


def test_a_queue_is_a_bare_sorted_set(app, client):
    queue = app.priority_queue("books")
    queue.push("é", 2**53)
    assert sorted(client.keys()) == [b"books", b"rpq|names"]
    assert (client.zrange("books", 0, -1, withscores=True), client.smembers("rpq|names")) == (
        [("é".encode(), 2**53)],
        {b"books"},
    )
    client.zadd("books", {b"\xff": 0.5})
    client.script_flush()
    items = queue.pop(5)
    assert items == ["é", "\udcff"]
    assert client.keys() == []
    queue.push(items[1])
    assert client.zrange("books", 0, -1) == [b"\xff"]


def test_a_key_of_the_wrong_type_changes_nothing(app, client):
    queue, pipe = app.priority_queue("books"), app.pipe("g")
    pipe.add(1, "collector", "m")
    client.mset(dict.fromkeys(["books", "g:1:state:processing", "g:2:state:collector"], "text"))
    before = {key: client.dump(key) for key in client.keys()}  # noqa: SIM118
    messages = [{"receiver": {"name": "", "id": id}, "action": {"type": ""}} for id in (1, 2)]
    for call in (
        *(queue.pop, queue.peek, queue.count, lambda: queue.push("x")),
        lambda: pipe.next(1, "collector"),
        lambda: pipe.merge(1, "processing", ["collector"]),
        lambda: pipe.clear(1, "processing"),
        lambda: pipe.register_messages(messages),
    ):
        with pytest.raises(treadle.WrongType):
            call()
    assert {key: client.dump(key) for key in client.keys()} == before  # noqa: SIM118
    with pytest.raises(treadle.WrongType):
        pipe.process(app.task_named("task"))
    assert pipe.members(1) == ["m"]


def test_the_script_answers_redis_cli(app, own_url):
    def rpq(*words):
        script = files("treadle.structures") / "rpq.lua"
        command = ["redis-cli", "-u", own_url, "--eval", script, "null", "null", ",", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()

    assert [rpq("push", "q", *rest) for rest in (["a"], ["b", 200], ["a", 300])] == [["1"], ["1"], ["0"]]
    app.priority_queue("q").push("c", -1)
    assert [rpq(verb, "q", "desc", -1) for verb in ("peek", "list", "view")] == [["b", "a", "c"]] * 3
    assert [
        rpq("count", "q"),
        rpq("size", "q", 1, 110),
        rpq("count", "q", "(200"),
        rpq("peek", "q", "asc", 0),
    ] == [["3"], ["1"], ["0"], []]
    assert app.priority_queues() == ["q"]
    bad = [
        [],
        ["pop"],
        ["what", "q"],
        ["pop", "q", "up"],
        ["push", "q", ""],
        ["push", "q", "x", "y"],
        ["pop", "q", "asc", 1.5],
    ]
    assert [rpq(*words)[0] for words in bad] == [f"ERR{number}" for number in range(1, 8)]
    assert [rpq("pop", "q", "asc"), rpq("pop", "q", "desc", 5), app.priority_queues()] == [
        ["c"],
        ["b", "a"],
        [],
    ]


# Each is JSON.stringify(JSON.parse(text)).
AS_JAVASCRIPT_WRITES = {
    "[1.0, -0.0, 0.1, 1e16, 1e20, 1e21, 1.5e300, 1e-6, 1.25e-7, -2.5e-5]": (
        "[1,0,0.1,10000000000000000,100000000000000000000,1e+21,1.5e+300,0.000001,1.25e-7,-0.000025]"
    ),
    '{"b": 1, "10": 2, "2": 3, "02": 4, "4294967295": 5, "a": {"1": 1, "0": 0}}': (
        '{"2":3,"10":2,"b":1,"02":4,"4294967295":5,"a":{"0":0,"1":1}}'
    ),
    r'"\u00e9\u2028\u007f\u001f\b\n\"\\/"': '"é\u2028\x7f' + r'\u001f\b\n\"\\/"',
}


@pytest.mark.parametrize(("text", "written"), AS_JAVASCRIPT_WRITES.items())
def test_a_pipe_is_what_rpipe_writes(app, client, text, written):
    pipe = app.pipe("g", prefix="pipe", postfix="x")
    pipe.register_messages(
        [{"receiver": {"name": "r", "id": 1.5}, "action": {"type": "", "more": json.loads(text)}}]
    )
    assert client.smembers("pipe:g:1.5:state:collector:x") == {f'{{"type":"","more":{written}}}'.encode()}
    client.sadd("pipe:g:theirs:state:done:x", "m")
    assert (pipe.ids(), pipe.counts()["done"]) == (["1.5", "theirs"], 1)


def test_half_of_a_character_is_escaped_as_rpipe_does(app):
    action = {"type": "é\ud83d", "payload": {"\udc00\n": ["\ud83d\ude00", 1.0]}}
    app.pipe("g").register_messages([{"receiver": {"name": "r", "id": 1}, "action": action}])
    assert app.pipe("g").members(1) == [r'{"type":"é\ud83d","payload":{"\udc00\n":["😀",1]}}']


def test_a_pipe_that_only_rpipe_fills_is_known_once_it_is_processed(app, client):
    client.sadd("g:1:state:collector", "m")
    app.pipe("g").process(app.task_named("work"))
    assert migrate(app, treadle.App("memory://"))["pipe members"] == 1


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def works(app):
    double = app.task(name="double")(lambda number: 2 * number)
    job = double.enqueue(2)
    drain(app)
    asyncio.run(app.store.aset("k", b"\xff"))
    app.priority_queue("q").push("é")
    return (job.result(), app.store.get("k"), app.priority_queue("q").pop()) == (4, b"\xff", ["é"])


@pytest.mark.parametrize("kind", [redis.Redis, redis.asyncio.Redis])
def test_an_app_takes_a_client(kind, tmp_path):
    with redis_server("--requirepass", "secret", "--unixsocket", path := str(tmp_path / "s")) as url:
        options = {"password": "secret", "db": 2, "decode_responses": True, "protocol": 3}
        app = treadle.App(kind(host="127.0.0.1", port=urlsplit(url).port, **options))
        assert works(app) and "secret" not in repr(app)
        assert treadle.App(kind(unix_socket_path=path, **options)).store.keys() == ["k"]
        assert treadle.App(f"unix://{path}?db=2&password=secret").store.keys() == ["k"]


def test_an_app_takes_a_cluster_client(cluster_url, namespace):
    with redis.RedisCluster(host="127.0.0.1", port=urlsplit(cluster_url).port) as client:
        assert works(treadle.App(client, namespace=namespace))
    unused = redis.asyncio.RedisCluster(host="127.0.0.1", port=urlsplit(cluster_url).port)
    assert treadle.App(unused, namespace=namespace).store.keys() == ["k"]


def test_an_app_takes_a_sentinels_client(client, own_url, tmp_path):
    port = free_port()
    (config := tmp_path / "sentinel.conf").write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {urlsplit(own_url).port} 1\n"
    )
    with running(["redis-server", config, "--sentinel"], cwd=tmp_path):
        assert works(treadle.App(redis.Sentinel([("127.0.0.1", port)]).master_for("main")))
    assert client.exists("{}treadle/store/k")


def test_a_clients_trust_carries_over(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := str(tmp_path / "pem")
    )
    with redis_server(
        "--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"
    ):
        trusted = authority.cert_pem.bytes().decode()
        assert works(treadle.App(redis.Redis("127.0.0.1", port, ssl=True, ssl_ca_data=trusted)))
        with pytest.raises(treadle.StoreError, match="not trusted"):
            treadle.App(redis.Redis("127.0.0.1", port, ssl=True)).store.get("k")


def test_what_cannot_be_copied_from_a_client_is_refused(own_url):
    class Tunnel(redis.Connection): ...

    for store in (5, redis.Redis.from_url(own_url, connection_class=Tunnel)):
        with pytest.raises(treadle.InvalidOption):
            treadle.App(store)
