"""Every Lua file stands alone: what it uses is its own, or comes from a file that it includes."""

import io
import struct

import redis

from treadle.engines.redis import scripts

BUILT_IN = {"ARGV", "KEYS", "cjson", "cmsgpack", "collectgarbage", "ipairs", "math", "next", "pairs", "redis"}
BUILT_IN |= {"select", "string", "table", "tonumber", "type", "unpack"}
GETGLOBAL, SETGLOBAL = 5, 7


def globals_of(server, source):
    """Compile Lua on the server without running it, and read the names of its globals from the Lua 5.1 bytecode."""
    compiled = server.eval(
        "return string.dump(assert(loadstring(ARGV[1])))", 0, source.replace(b"#!", b"--", 1)
    )
    stream = io.BytesIO(compiled[12:])

    def read(layout):
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]

    def text():
        return stream.read(read("N"))[:-1].decode()

    def many(item):
        return [item() for _ in range(read("i"))]

    def constant():
        return {0: lambda: None, 1: lambda: read("?"), 3: lambda: read("d"), 4: text}[read("B")]()

    def function():
        text(), stream.read(12)  # This skips the source's name, the line range and the sizes of the frame.
        code, constants, nested = many(lambda: read("I")), many(constant), many(function)
        (
            many(lambda: read("i")),
            many(lambda: (text(), stream.read(8))),
            many(text),
        )  # This skips debugging data.
        return {constants[word >> 14] for word in code if word & 63 in (GETGLOBAL, SETGLOBAL)}.union(*nested)

    return function()


def test_no_file_uses_a_variable_that_it_neither_defines_nor_includes(redis_url):
    with redis.Redis.from_url(redis_url) as server:
        assert globals_of(server, b"local own = 1 return function() return own + foreign end") == {"foreign"}
        unknown = {}
        for file in scripts.FOLDER.rglob("*.lua"):
            name = file.relative_to(scripts.FOLDER).with_suffix("").as_posix()
            unknown[name] = globals_of(server, scripts.load(name).source) - BUILT_IN
    assert "workers/exchange" in unknown
    assert {name: found for name, found in unknown.items() if found} == {}
