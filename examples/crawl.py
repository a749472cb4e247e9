"""Crawl a site, report on it once the whole crawl is done, and publish the report when somebody approves it.

    python -m examples.crawl [FOLDER]

It serves its own site on a loopback port. The pages link to each other in circles, and one link is broken.
"""

import re
import sys
import tempfile
import threading
from collections.abc import Callable
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import urlopen

import treadle

PAGES = 30
QUESTION = "Publish the report?"

app = treadle.App("memory://")  # main() binds it to a file


@app.task
def fetch(url: str) -> int:
    """Return how many words a page has. Its links are fetched too."""
    try:
        with urlopen(url, timeout=10) as response:
            html = response.read().decode()
    except HTTPError as error:
        if error.code == 404:
            raise treadle.Fail("There is no such page.") from None
        raise
    links = {urljoin(url, link) for link in re.findall(r'href="(.*?)"', html)}
    # These jobs inherit this one's tag.
    fetch_once.map(link for link in links if urlsplit(link)[:2] == urlsplit(url)[:2])
    return len(re.sub(r"<.*?>", " ", html).split())


# A page that is being fetched, or was in the last hour, gets no second job. So the store is the set of seen pages.
fetch_once = fetch.using(unique=True, unique_for=timedelta(hours=1))


@app.task
def summarize(tag: str) -> list[str]:
    pages = app.jobs("completed", tag=tag, limit=10_000)
    failed = app.jobs("failed", tag=tag, limit=10_000)  # A failed job keeps no key, so a page can fail again.
    broken = sorted({f"Broken: {urlsplit(job.args[0]).path}" for job in failed})
    return [f"{pages.total} pages have {sum(page.result for page in pages):,} words.", *broken]


@app.task
def report(tag: str, path: Path) -> str:
    """This runs again from the top after each wait, so it emits inside steps, which are not repeated."""
    current = treadle.current_job()
    lines = current.call("summary", summarize.prepare(tag))  # a child job
    for line in [*lines, QUESTION]:
        current.step("say", current.emit, line)
    try:
        approved = current.wait_for("approved", timeout=timedelta(days=3), type=bool)  # It holds no slot.
    except treadle.WaitTimeout:
        return "Nobody answered, so the report was not published."
    if not approved:
        return "The report was not published."
    path.write_text("".join(f"{line}\n" for line in lines))
    return f"The report is in {path}"


def crawl(start: str, path: Path) -> treadle.Job[str]:
    """Start a crawl, and return the job that reports on it."""
    tag = app.tag(f"crawl:{urlsplit(start).netloc}")
    fetch_once.using(tags=[tag.name]).enqueue(start)
    return tag.then(report.prepare(tag.name, path))


class Site(BaseHTTPRequestHandler):
    """/N is a page for each N below PAGES. Page 7 has the broken link."""

    def do_GET(self) -> None:
        number = int(self.path[1:])
        self.send_response_only(200 if number < PAGES else 404)
        self.end_headers()
        links = [0, (number + 1) % PAGES, 2 * number % PAGES, *([404] if number == 7 else [])]
        self.wfile.write(("word " * number + "".join(f'<a href="/{to}">link</a>' for to in links)).encode())


def ask(question: str) -> bool:
    """Without a terminal, the answer is yes."""
    return not sys.stdin.isatty() or input(f"{question} [y/N] ").lower().startswith("y")


def main(folder: Path, approve: Callable[[str], bool] = ask) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    app.bind(f"sqlite:///{folder}/treadle.db")
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server, app.worker(concurrency=4):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        job = crawl(f"http://127.0.0.1:{server.server_port}/0", folder / "report.txt")
        for line in job.output():
            if line == QUESTION:
                job.signal("approved", approve(line))
            else:
                print(line)
        print(job.result())
        server.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()).absolute())
