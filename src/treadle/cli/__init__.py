"""The `treadle` command. Its commands are listed in `program.py`."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    # A short command would otherwise spend much of its time searching its imports for garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # A worker's spawned children import the entry script again, and must not pay for Click.
    from treadle.cli.program import run

    gc.freeze()  # The collection at exit then skips these imports, but still closes the store and the app's files.
    run()
