"""Rewrites the generated pages in `docs/reference`. They are committed, so that they can be read in the repository."""

from pathlib import Path

from docsite import api, commands

FOLDER = Path(__file__).parents[1] / "docs" / "reference"


def pages() -> dict[Path, str]:
    return {FOLDER / name: text for name, text in (api.pages() | {"commands.md": commands.page()}).items()}


def main() -> None:
    (FOLDER / "api").mkdir(exist_ok=True)
    wanted = pages()
    for obsolete in set(FOLDER.glob("api/*.md")) - set(wanted):
        obsolete.unlink()
    for path, text in wanted.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
