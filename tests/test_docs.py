"""Runs the examples in the README and the manual. CONTRIBUTING.md has the convention."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from benchmarks.harness import redis_server, running
from benchmarks.postgres import NO_DURABILITY, postgres_server
from docsite.stage import stage

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<mark>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


def script_of(text):
    """Code keeps its line numbers, so that a traceback points into the page."""
    script = ""
    for block in BLOCK.finditer(text):
        mark, language, code = block["mark"] or "", block["language"], block["code"]
        script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
        if mark.startswith("file: "):
            script += (
                f"__import__('pathlib').Path({mark.removeprefix('file: ')!r}).write_text({code!r}, 'utf-8')\n"
            )
        elif mark == "run":
            script += f"__import__('subprocess').run(['sh', '-exc', {code!r}], check=True)\n"
        elif language == "python" and mark.startswith("not run: "):
            compile(code, "a block that is not run", "exec")
        elif language == "python":
            script += code
    return script


def run_page(text, folder):
    (folder / "example.py").write_text(script_of(text), "utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        redis_server() if "REDIS_URL" in text else nullcontext("") as url,
        postgres_server(*NO_DURABILITY) if "DATABASE_URL" in text else nullcontext() as database,
        (folder / "output.txt").open("w") as output,
        running(
            [sys.executable, "example.py"],
            cwd=folder,
            env=os.environ
            | {"PATH": path, "REDIS_URL": url, "DATABASE_URL": database.url if database else ""},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        return process.wait(100), (folder / "output.txt").read_text()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page.read_text("utf-8")).strip()], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    code, output = run_page(page.read_text("utf-8"), tmp_path)
    assert code == 0, output


@pytest.mark.parametrize("block", ["\n```python\nassert False\n```", "<!-- run -->\n```sh\nfalse\ntrue\n```"])
def test_a_broken_example_fails_at_its_line(block, tmp_path):
    code, output = run_page(f"# Title\n\n{block}\n", tmp_path)
    assert code and 'example.py", line 5' in output


def test_links_lead_to_files():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", BLOCK.sub("", page.read_text("utf-8")))
    ]
    assert links and not [link for link in links if not link.exists()]


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = {docs / link for link in re.findall(r"\]\((.*?)\)", (docs / "index.md").read_text("utf-8"))}
    assert set(docs.rglob("*.md")) - listed - set(docs.glob("reference/api/*")) == {docs / "index.md"}


def test_the_site_gets_a_page_for_each_linked_file_outside_the_manual(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text("[a](../NOTES.md#top) `[c](../NOTES.md)`")
    (tmp_path / "NOTES.md").write_text("[home](docs/index.md) [code](example.py)")
    (tmp_path / "example.py").write_text("print(1)\n")
    stage(tmp_path, site := tmp_path / "staged")
    assert (site / "index.md").read_text() == "[a](repository/NOTES.md#top) `[c](../NOTES.md)`"
    assert (site / "repository/NOTES.md").read_text() == "[home](../index.md) [code](example.py.md)"
    assert "print(1)" in (site / "repository/example.py.md").read_text()

    (tmp_path / "example.py").unlink()
    with pytest.raises(SystemExit, match=r"NOTES\.md links to example\.py"):
        stage(tmp_path, site)
