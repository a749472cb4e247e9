"""Reads calls from JSON Lines.

An object gives a job's arguments by name, an array gives them in order, and any other value is the only argument.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from treadle.codec.shapes import Mode
from treadle.ingest.files.layout import Faults, Layout
from treadle.ingest.files.parameters import Parameters
from treadle.model.errors import InvalidArguments, UnstorableValue
from treadle.tasks.calls import Call

_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


def calls_in_json_lines(
    lines: Iterable[str], parameters: Parameters, layout: Layout, faults: Faults
) -> Iterator[Call[Any]]:
    prepare, decode = parameters.task.converting(Mode.PLAIN).prepare, msgspec.json.Decoder().decode
    decimals = {
        name for name in parameters.named if parameters.input_for(name).hint in (Decimal, Decimal | None)
    }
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
                    if (name := parameters.name_for(key, named, layout.ignore_extra)) is not None:
                        lost_digits = name in decimals and type(item) is float
                        named[name] = _exactly(line)[key] if lost_digits else item
                key = None
                args, keywords = parameters.arranged(named)
            elif type(value) is list and _are_rows(value, parameters):
                raise InvalidArguments("this is an array of rows. Put each on a line of its own: jq -c '.[]'")
            else:
                args, keywords = value if type(value) is list else [value], parameters.constants
            yield prepare(*args, **keywords)
        except (InvalidArguments, UnstorableValue) as error:
            faults.add(number, key and repr(key), error)


def _are_rows(values: list[Any], parameters: Parameters) -> bool:
    """Return whether an array holds several rows, and not the arguments of one job.

    An array with a single object is not rows if the task takes a model, since the object may be that model.
    """
    rows = (type(each) is dict and each and all(map(parameters.match, each)) for each in values)
    return len(values) > bool(parameters.whole) and all(rows)
