"""JSON Lines: an object gives a job's arguments by name, an array in order, and any other value the only one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from treadle.codec.shapes import Mode
from treadle.ingest.files.layout import Faults, Layout
from treadle.ingest.files.parameters import Parameters
from treadle.model.errors import InvalidArguments, UnstorableValue
from treadle.tasks.calls import Call


def calls_in_json_lines(
    lines: Iterable[str], parameters: Parameters, layout: Layout, faults: Faults
) -> Iterator[Call[Any]]:
    prepare, decode = parameters.task.converting(Mode.PLAIN).prepare, msgspec.json.Decoder().decode
    for number, line in enumerate(lines, 1):
        if line.isspace() or not line:
            continue
        try:
            value = decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            byte = re.search(r"byte (\d+)", str(error))
            column = len(line.encode()[: int(byte[1])].decode(errors="ignore")) + 1 if byte else len(line)
            faults.add(number, str(column), f"each line must be one whole JSON value ({error})")
            continue
        key = None
        try:
            if type(value) is dict:
                named: dict[str, Any] = {}
                for key, item in value.items():
                    if (name := parameters.claim(key, named, layout.ignore_extra)) is not None:
                        named[name] = item
                key, (args, keywords) = None, parameters.arranged(named)
            else:
                args, keywords = value if type(value) is list else [value], parameters.constants
            yield prepare(*args, **keywords)
        except (InvalidArguments, UnstorableValue) as error:
            faults.add(number, key and repr(key), error)
