"""What `help` shows for the blocking and asyncio forms of each call."""

import importlib
import inspect
import pydoc
import re
from pathlib import Path

import treadle

PAIR = re.compile(r"^ +(\w+), (\w+) = twins\(", re.MULTILINE)


def every_twin():
    root = Path(treadle.__file__).parent
    for file in sorted(root.rglob("*.py")):
        if names := {name for pair in PAIR.findall(file.read_text()) for name in pair}:
            path = file.relative_to(root.parent).with_suffix("")
            module = importlib.import_module(".".join(path.parts))
            for _, owner in inspect.getmembers(module, inspect.isclass):
                for name in names & vars(owner).keys() if owner.__module__ == module.__name__ else ():
                    if hasattr(twin := vars(owner)[name], "__wrapped__"):
                        yield owner, name, twin


def test_help_shows_the_call_and_not_its_generator():
    shown = pydoc.plaintext.document(treadle.Job.result)
    assert re.match(r"result\(self, timeout: .* = None\) -> ~R\n +Wait for the job's value", shown)
    assert pydoc.plaintext.document(treadle.Job.acancel).startswith("async acancel(self) -> bool\n")


def test_every_twin_has_its_own_name_and_return_type():
    twins = list(every_twin())
    assert len(twins) > 100
    for owner, name, twin in twins:
        if owner.__module__ != "treadle.web.access":  # Users never see that class.
            assert (twin.__name__, twin.__qualname__) == (name, f"{owner.__name__}.{name}")
        assert not re.search(r"Generator|Op\[", f"{inspect.signature(twin)} {twin.__annotations__}")
        assert twin.__doc__ == twin.__wrapped__.__doc__
