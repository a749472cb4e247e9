"""Takes the README's picture: `.venv/bin/python -m tests.dashboard.screenshot`.

A made-up shop's jobs really run, while the store's clock is wound through the last quarter of an hour.
"""

import asyncio
import itertools
import logging
import math
import random
import time
from contextlib import contextmanager
from pathlib import Path

import treadle
from tests.dashboard.rig import chromium
from tests.support import advance, drain, eventually
from tests.web.serving import serving

PICTURE = Path(__file__).parents[2] / "docs/images/dashboard.png"


@contextmanager
def busy_shop():
    app, chance = treadle.App("memory://", namespace="shop"), random.Random(7)
    log = logging.getLogger("shop")
    log.setLevel(logging.INFO)

    @app.task(name="mail.send_receipt", queue="mail")
    async def send_receipt(order: int):
        await asyncio.sleep(chance.uniform(0.002, 0.02))

    @app.task(name="images.resize", queue="images", retries=0)
    async def resize(path: Path, width: int = 800):
        await asyncio.sleep(chance.uniform(0.02, 0.09))
        if chance.random() < 0.002:
            raise OSError(f"cannot identify image file '{path}'")

    @app.task(name="webhooks.deliver", queue="webhooks", retries=1, backoff=treadle.constant(0))
    async def deliver(event: dict, trouble: float):
        await asyncio.sleep(chance.uniform(0.005, 0.04))
        if chance.random() < trouble:
            log.warning("No answer for %s", event["type"])
            raise TimeoutError("the receiver did not answer in 5 s")

    @app.task(name="reports.export", queue="reports")
    async def export(month: str):
        log.info("Exporting the orders of %s", month)
        treadle.current_job().progress(chance.randrange(2000, 9000), 12_000, "writing rows")
        await asyncio.sleep(3600)

    first, offset = time.time() // 5 * 5 - 900, 0
    for tick in itertools.count():
        wanted = min(0, first + 5 * tick - time.time())  # the start of the next period of the statistics
        advance(app, wanted - offset)
        if not (offset := wanted):
            break
        load = 1 + 0.3 * math.sin(tick / 17) + 0.9 * math.exp(-(((tick - 125) / 12) ** 2))
        count = round(load * chance.uniform(50, 58))
        trouble = 0.02 + 0.2 * math.exp(-(((tick - 60) / 7) ** 2))
        send_receipt.map(range(count))
        resize.map(Path(f"uploads/{chance.randrange(10**5)}.jpg") for _ in range(count // 2))
        deliver.enqueue_many(({"type": "order.paid", "order": n}, trouble) for n in range(count // 2))
        drain(app, concurrency=48)
    with app.worker(grace=0):
        export.map(["2026-10", "2026-11", "2026-12"])
        send_receipt.using(delay=3600).map(range(240))
        app.queue("images").pause()
        resize.map(Path(f"uploads/{n}.jpg") for n in range(1250))
        eventually(lambda: app.workers() and app.jobs(state="processing").total == 3)
        yield app


if __name__ == "__main__":
    logging.basicConfig(handlers=[logging.NullHandler()])
    with busy_shop() as app, serving(app) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900}, device_scale_factor=1.5)
        page.goto(server.url)
        page.screenshot(path=PICTURE)
