"""Turns a file into lines, and hands them to the reader of its format."""

import io
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import IO, Any

from treadle.ingest.files.jsonl import calls_in_json_lines
from treadle.ingest.files.layout import Faults, Layout
from treadle.ingest.files.parameters import Parameters
from treadle.ingest.files.table import calls_in_table
from treadle.model.errors import UnreadableFile
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer

_LONGEST_LINE = 2 * MAX_VALUE_BYTES
_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def read_calls(
    source: IO[bytes], name: str, task: Enqueuer[..., Any], layout: Layout, constants: Mapping[str, str]
) -> Iterator[Call[Any]]:
    """Yield a call for each row of a file, with `constants` added to its arguments.

    Faults in the file are raised only at the end, so the caller must not enqueue any call before then.
    """
    suffix, faults = PurePath(name).suffix.lower(), Faults(name)
    if suffix in _WORKBOOKS:
        raise UnreadableFile(f"{name} is a workbook. Save its sheet as CSV UTF-8.")
    lines, head = _lines(source, layout.encoding, faults), []
    for line in lines:
        head.append(line if line.strip() else "\n")
        if line.strip():
            break
    else:
        return
    kind = layout.format or _FORMATS.get(suffix) or ("jsonl" if line.lstrip()[0] in "{[" else "csv")
    parameters, lines = Parameters(task, constants), chain(head, lines)
    if kind == "jsonl":
        yield from calls_in_json_lines(lines, parameters, layout, faults)
    elif not task.signature.known:
        raise UnreadableFile(
            f"A table's cells are converted by the annotations of {task.name}, which is not defined here. "
            "Name its app as module:attribute, or use JSON Lines."
        )
    else:
        delimiters = layout.delimiter or ("\t,;|" if kind == "tsv" else ",;\t|")
        yield from calls_in_table(lines, delimiters, parameters, layout, faults)
    faults.raise_any()


def _lines(source: IO[bytes], encoding: str, faults: Faults) -> Iterator[str]:
    text, number = io.TextIOWrapper(source, encoding), 0
    try:
        for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                faults.stop(number, None, "the line is too long for a job, which holds up to 16 MiB")
            yield line.removeprefix("\ufeff")  # on any line, since files get joined
    except UnicodeError as error:
        # Text is decoded a block at a time, so the fault may lie some lines ahead.
        ahead = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        advice = "Save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
        faults.stop(number + 1 + ahead, None, f"this is not {encoding} text. {advice}")
    finally:
        if not source.closed:
            text.detach()  # or it would close the caller's file
