"""Copies the manual to `build/docs`, from which Zensical builds the site.

A site can link only to its own pages. So each file outside `docs/` that the manual links to, such as an example,
gets a page under `repository/`, and the link is pointed there.
"""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Code comes first, so that what looks like a link inside it is passed over.
_CODE_OR_LINK = re.compile(
    r"^```.*?^```$|`[^`\n]*`|\]\((?P<path>[\w./-]+)(?P<anchor>#[^)\s]*)?\)", re.M | re.S
)
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"
_IMAGES = {".png", ".svg"}


def stage(root: Path, target: Path) -> None:
    docs = root / "docs"

    def place_of(file: Path) -> Path:
        if file.is_relative_to(docs):
            return target / file.relative_to(docs)
        place = target / "repository" / file.relative_to(root)
        return place if file.suffix in {".md", *_IMAGES} else place.with_name(f"{place.name}.md")

    def relinked(page: Path) -> str:
        def replace(match: re.Match[str]) -> str:
            if not match["path"]:
                return match[0]
            linked = (page.parent / match["path"]).resolve()
            if not (
                linked.exists() and linked.is_relative_to(root)
            ):  # Zensical checks only pages and images.
                raise SystemExit(f"{page} links to {match['path']}, which is not in the repository.")
            if not linked.is_relative_to(docs) and linked not in files:
                files.append(linked)
            path = Path(os.path.relpath(place_of(linked), place_of(page).parent))
            return f"]({path.as_posix()}{match['anchor'] or ''})"

        return _CODE_OR_LINK.sub(replace, page.read_text("utf-8"))

    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(docs, target)
    files = sorted(docs.rglob("*.md"))
    for file in files:  # The list grows as links are found.
        place = place_of(file)
        place.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix in _IMAGES:
            shutil.copy(file, place)
        else:
            place.write_text(relinked(file) if file.suffix == ".md" else _listing(file, root), "utf-8")


def _listing(file: Path, root: Path) -> str:
    """Return a page that shows a source file, or the names in a folder."""
    if file.is_dir():
        text = "".join(f"{each.name}\n" for each in sorted(file.glob("[!._]*")))
    else:
        text = file.read_text("utf-8")
    language = {".yml": "yaml", "": "text"}.get(file.suffix, file.suffix[1:])
    return (
        f"{_UNSEARCHED}# `{file.relative_to(root).as_posix()}`\n\n`````{language}\n{text.rstrip()}\n`````\n"
    )


if __name__ == "__main__":
    stage(ROOT.resolve(), ROOT / "build" / "docs")
