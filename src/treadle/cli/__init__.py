"""The `treadle` command. Its commands are listed in `program.py`."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    # A short command would spend a fifth of its time searching its imports for garbage, as it starts and as it exits.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # A worker's spawned children import the entry script again, and must not pay for Click.
    from treadle.cli.program import run

    run()
