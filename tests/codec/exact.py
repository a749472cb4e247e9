"""What it means for a value to arrive as it was sent."""

import subprocess
import sys
import textwrap

from treadle.codec.signature import Signature


def fingerprint(value):
    """Stricter than ==, which takes 1 for True, 0.0 for -0.0 and one time zone for another."""
    if isinstance(value, dict):
        return type(value), [(fingerprint(key), fingerprint(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(fingerprint(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), list(map(fingerprint, value))
    return type(value), hex(value) if type(value) is int else repr(value)


def taking(hint):
    def task(value: hint): ...

    return Signature("task", task)


def received(signature, body):
    args, _ = signature.arguments(*signature.read(body)[:2])
    return args[0]


def delivered(value, hint):
    """The value as a worker in another process would get it."""
    return received(taking(hint), taking(hint).encode([value], {}))


def assert_arrives(value, hint):
    before = fingerprint(value)
    arrived = delivered(value, hint)
    assert fingerprint(arrived) == before == fingerprint(value)
    assert arrived == value
    return arrived


def returned(value, hint):
    """The value as the caller of a task that returns it would get it."""

    def task() -> hint: ...

    signature = Signature("task", task)
    return signature.codec.decode(signature.result_codec.encode(value))


def run_python(code, *arguments, cwd=None):
    """What a script prints in a new interpreter, which must end without an error."""
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
