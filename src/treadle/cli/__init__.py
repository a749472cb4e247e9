"""The `treadle` command. Its commands are listed in `program.py`."""


def main() -> None:
    # A worker's spawned children import the entry script again, and must not pay for Click.
    from treadle.cli.program import run

    run()
