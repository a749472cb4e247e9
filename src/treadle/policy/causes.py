"""Says where an error was raised, and makes the name by which failed jobs are grouped."""

import re
import sysconfig
from traceback import walk_tb
from types import FrameType

from treadle.policy.history import Entry

_LIBRARY_FOLDERS = tuple(
    {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {"<frozen "}
)
_LONGEST = 200


def place_of(error: BaseException, task_module: str) -> str | None:
    """Return the last line of the application's own code that the error passed through, or else the last of any.

    It names the module and not the file, whose folder may differ between machines and releases.
    """
    frames = [each for each in walk_tb(error.__traceback__) if _package_of(each[0]) != "treadle"]
    package = task_module.partition(".")[0]
    own = [
        (frame, line)
        for frame, line in frames
        if _package_of(frame) == package or not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS)
    ]
    if not frames:
        return None
    frame, line = (own or frames)[-1]
    return f"{_module_of(frame)}:{line} in {frame.f_code.co_name}"


def failure_of(last: Entry) -> str:
    """Return the `failure` of a job that has failed with this attempt: the error's type, a tab, and the place."""
    error_type = re.match(r"\w*", last.error or "")
    parts = ((error_type and error_type[0]) or "Exception", last.place or "")
    return "\t".join("".join(filter(str.isprintable, part[-_LONGEST:])) for part in parts)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).replace("__mp_main__", "__main__")


def _package_of(frame: FrameType) -> str:
    return _module_of(frame).partition(".")[0]
