"""The dashboard in Chromium, as a person uses it."""

import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.parse import urlsplit

import uvicorn
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.dashboard.everything import MARK, everything
from tests.support import drain, eventually
from tests.web.serving import serving
from treadle.web import create_app
from treadle.web.server import listen

expect.set_options(timeout=20_000)


def refresh(page):
    """What the timer does, without the wait."""
    page.evaluate("import(`${document.documentElement.dataset.assets}/live.js`).then(live => live.refresh())")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.locator("main"), name)
    press(page.get_by_role("dialog"), name)


def rows(page):
    return page.locator("tr[data-row]")


@contextmanager
def mounted(app, prefix, **access):
    host = Starlette(routes=[Mount(prefix, create_app(app, **access))])
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, ws="none"))
    with listen("127.0.0.1", 0) as socket:
        thread = threading.Thread(target=server.run, args=([socket],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{socket.getsockname()[1]}{prefix}"
        finally:
            server.should_exit = True
            thread.join()


def test_on_a_phone_every_page_fits_and_markup_stays_text(app, site, page):
    page.set_viewport_size({"width": 360, "height": 700})
    with everything(app) as paths:
        for path in paths:
            page.goto(site + path)
            refresh(page)
            shown, made, overflow = page.evaluate(
                """[document.querySelector("main").textContent, document.querySelectorAll("i").length,
                    document.documentElement.scrollWidth - innerWidth]"""
            )
            assert (MARK[3:] in shown, made, overflow) == (True, 0, 0), path
        page.goto(f"{site}/jobs")
        expect(rows(page).last.locator("code:visible")).to_have_text(MARK)
        page.goto(f"{site}/queues")
        press(page, "Purge")
        expect(page.get_by_role("dialog")).to_contain_text(MARK)
        press(page, "Go back")
        press(page, "Pause")
        expect(page.locator("#toast")).to_contain_text(f"Paused the queue {MARK}")
        assert app.queue(MARK).is_paused()


def test_under_a_prefix_and_behind_a_token(app, page, echo):
    job, requests = echo.using(id="..").enqueue(), []
    page.on("response", lambda response: requests.append((response.url, response.status)))
    with mounted(app, "/ops/my jobs", token="sesame") as root:
        page.goto(f"{root}/jobs")
        page.get_by_label("Token").fill("sesame")
        press(page, "Log in")
        page.get_by_role("link", name="echo").click()
        expect(page.locator("dd").first).to_have_text(job.id)
        confirm(page, "Delete")
        expect(page.locator("#toast")).to_have_text("Deleted the job ...")
        assert page.url.endswith("/ops/my%20jobs/jobs") and app.jobs().total == 0
        press(page, "Log out")
        expect(page.get_by_label("Token")).to_be_visible()
    paths = {urlsplit(url).path: status for url, status in requests if not url.endswith("favicon.ico")}
    assert all(path.startswith("/ops/my%20jobs/") for path in paths) and 404 not in paths.values()


def test_it_updates_by_itself_and_says_when_it_cannot(app, page, echo):
    with serving(app) as server:
        page.goto(server.url)
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        echo.map(range(3))
        expect(page.locator(".tile.pending b")).to_have_text("3")
        expect(page.get_by_text("No jobs yet")).to_have_count(0)
    refresh(page)
    expect(page.locator("#live")).to_have_text("Offline")
    expect(page.locator(".tile.pending b")).to_have_text("3")
    with serving(app, server.port):
        refresh(page)
        expect(page.locator("#live")).to_have_text("Live")


def test_updates_keep_focus_ticks_and_scroll(site, page, echo):
    jobs = echo.map(range(50))
    page.goto(f"{site}/jobs")
    link = rows(page).nth(40).get_by_role("link", name="echo")
    link.focus()
    place = "[document.activeElement.href, Math.round(document.activeElement.getBoundingClientRect().top)]"
    before = page.evaluate(place)
    assert page.evaluate("scrollY") > 0

    jobs[9].cancel()
    refresh(page)
    expect(rows(page).nth(40)).to_contain_text("cancelled")
    newest = echo.map(range(50))
    refresh(page)
    assert page.evaluate(place) == before
    expect(page.locator("#live")).to_have_text("Held")

    page.keyboard.press("x")
    page.locator("h1").click()
    refresh(page)
    expect(page.locator("[name=ids]:checked")).to_have_value(jobs[9].id)
    expect(page.get_by_text("1 selected")).to_be_visible()
    page.locator("[name=ids]:checked").click()
    page.locator("h1").click()
    refresh(page)
    expect(rows(page).first).to_have_attribute("data-row", newest[-1].id)


def test_updates_keep_selected_text_open_details_and_typing(app, site, page, fail):
    job = fail.enqueue("boom")
    drain(app)
    page.goto(f"{site}/job?id={job.id}")
    page.locator("summary").click()
    page.locator("#error pre").select_text()
    selected = page.evaluate("getSelection().toString()")
    job.retry()
    drain(app)
    refresh(page)
    assert page.evaluate("getSelection().toString()") == selected and "RuntimeError: boom" in selected
    assert page.locator("details").evaluate_all("all => all.map(each => each.open)") == [False, True]

    page.goto(f"{site}/store")
    page.get_by_label("Keys to show").fill("us")
    app.store.set_many({"user:1": 1, "other": 2})
    refresh(page)
    expect(rows(page)).to_have_count(2)
    page.keyboard.type("er\n")
    expect(rows(page)).to_have_text([re.compile("user:1")])


def test_filters_and_bulk_actions(app, site, page, fail):
    jobs, elsewhere = fail.map("abc"), fail.using(queue="other").enqueue("d")
    drain(app)
    page.goto(f"{site}/jobs?state=failed")
    page.get_by_label("Queue", exact=True).select_option("default")
    expect(rows(page)).to_have_count(3)
    page.wait_for_load_state()
    expect(page.get_by_role("button", name="Retry", exact=True)).to_be_disabled()
    page.get_by_label(f"Select {jobs[0].id}").check()
    press(page, "Retry")
    expect(rows(page)).to_have_count(2)

    press(page, "Delete all")
    expect(page.get_by_role("dialog")).to_contain_text(
        "every failed job in the queue default? That is 2 jobs"
    )
    page.keyboard.press("Escape")
    refresh(page)
    assert app.jobs().total == 4
    confirm(page, "Delete all")
    expect(page.get_by_text("No failed jobs in the queue default")).to_be_visible()
    assert {job.id: job.state for job in app.jobs()} == {jobs[0].id: "pending", elsewhere.id: "failed"}

    page.goto(f"{site}/queue?name=default")
    confirm(page, "Purge")
    expect(page.locator("#toast")).to_have_text("Deleted 1 job from the queue default.")


def test_by_keyboard_alone(app, site, page, echo):
    jobs = echo.map(range(3))
    page.goto(site)
    page.locator(".plot").first.focus()
    latest = page.locator("#readout").inner_text()
    page.keyboard.press("ArrowLeft")
    assert page.locator("#readout").inner_text() != latest and "0/s" in latest
    with page.expect_navigation():
        page.keyboard.type("gj")
    page.keyboard.type("jjjkx")
    page.get_by_role("button", name="Cancel", exact=True).press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_have_text("Cancelled 1 job.")
    assert [job.info().state for job in jobs] == ["pending", "cancelled", "pending"]
    page.keyboard.type(f"/{jobs[0].id}\n")
    expect(page.locator("dd").first).to_have_text(jobs[0].id)


def test_a_worker_is_scaled_from_its_page(app, site, page, echo):
    with app.worker(id="w", report_interval=0.1):
        eventually(app.workers)
        page.goto(f"{site}/worker?id=w")
        page.get_by_label("Concurrency").fill("5")
        refresh(page)
        page.keyboard.press("Enter")
        expect(page.locator("#toast")).to_have_text("Told the worker w to scale.")
        eventually(lambda: app.fleet.worker("w").concurrency == 5)


def test_a_retry_that_reaches_other_jobs_asks_first(app, site, page, echo, fail):
    last = fail.prepare("boom").then(echo).enqueue()
    drain(app)
    page.goto(f"{site}/job?id={last.id}")
    press(page, "Retry")
    expect(page.get_by_role("dialog")).to_contain_text("jobs that it waits for are retried too")


def test_a_workflows_graph_follows_its_jobs(app, site, page, echo, fail):
    last = echo.prepare("boom").then(fail).then(echo).enqueue()
    page.goto(f"{site}/job?id={last.id}")
    boxes = page.locator(".graph a")
    expect(boxes).to_have_class(["pending", "waiting", "waiting"])
    drain(app)
    refresh(page)
    expect(boxes).to_have_class(["completed", "failed", "failed"])
    boxes.nth(1).click()
    expect(page.locator("#error")).to_contain_text("RuntimeError: boom")


def test_the_theme_follows_the_system_until_one_is_chosen(site, page):
    light, dark = "rgb(247, 247, 245)", "rgb(17, 19, 21)"
    page.goto(site)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_button_that_is_pressed_after_a_logout_says_that_it_did_nothing(app, page, echo):
    echo.enqueue()
    with mounted(app, "/my jobs", token="sesame") as root:
        page.goto(f"{root}/?token=sesame")
        page.goto(f"{root}/queue?name=default")
        press(page, "Live")
        page.context.clear_cookies()
        press(page, "Pause")
        expect(page.get_by_role("status")).to_contain_text(
            "Nothing was changed, because you were logged out."
        )
        page.get_by_label("Token").fill("sesame")
        press(page, "Log in")
        expect(page.locator("h1")).to_have_text("Queues default")
    assert not app.queue("default").is_paused()


def test_a_date_in_another_year_has_its_year(site, page, echo):
    year = datetime.now(UTC).year + 2
    job = echo.using(at=datetime(year, 6, 1, tzinfo=UTC)).enqueue()
    page.goto(f"{site}/job?id={job.id}")
    expect(page.locator("dt:text('Scheduled for') + dd time")).to_have_text(
        re.compile(f"Jun.*{year}|May.*{year}")
    )
