"""In Chromium: an action reaches exactly what was shown, happens once, and asks before it surprises."""

import re
from urllib.parse import urlencode

import pytest
from msgspec import structs
from playwright.sync_api import expect

from tests.dashboard.test_browser import confirm, press, refresh, rows
from tests.support import drain, eventually
from treadle.client.fleet import current_instances
from treadle.web.dashboard.pages import workers


def pause_updates(page):
    """Keeps the page as it is, as if its next update had not come yet."""
    press(page, "Live")


def tick(page, *jobs):
    for job in jobs:
        page.get_by_label(f"Select {job.id}").check()


def toast(page):
    return page.locator("#toast")


@pytest.mark.parametrize("path", ["/jobs", "/job?id=sync"])
def test_a_job_that_has_taken_the_shown_ones_id_is_left_alone(app, site, page, fail, path):
    shown = fail.using(id="sync").enqueue("old")
    drain(app)
    page.goto(site + path)
    if path == "/jobs":
        tick(page, shown)
    press(page, "Delete")
    successor = fail.using(id="sync").enqueue("new")
    refresh(page)
    press(page.get_by_role("dialog"), "Delete")
    expect(toast(page)).to_contain_text("Deleted")
    assert [job.args for job in app.jobs()] == [("new",)] and successor.info().state == "pending"


def test_keys_that_look_alike_are_shown_and_deleted_apart(app, site, page):
    keys = {"a\r\nb", "a\nb", "a\rb", "a\0b", "a\ufffdb", "a b", "a  b", "a b ", r"'a\nb'"}
    app.store.set_many(dict.fromkeys(keys, 1))
    page.goto(f"{site}/store")
    assert len(set(page.locator("td.main").all_inner_texts())) == len(keys)
    for key in ("a\r\nb", "a\0b"):
        page.goto(f"{site}/key?{urlencode({'name': key})}")
        confirm(page, "Delete")
        expect(toast(page)).to_have_text(f"Deleted the key {key!r}.")
        keys.remove(key)
        assert set(app.store.keys()) == keys


def test_all_means_the_jobs_that_the_question_counted(app, site, page, echo, fail):
    fails_later = fail.using(queue="later").enqueue("older")
    fail.enqueue("counted")
    drain(app, queues=["default"])
    page.goto(f"{site}/jobs?state=failed")
    press(page, "Delete all")
    expect(page.get_by_role("dialog")).to_contain_text("That is 1 job.")
    newer = fail.enqueue("newer")
    drain(app)
    press(page.get_by_role("dialog"), "Delete all")
    expect(toast(page)).to_have_text("Deleted 1 job.")
    assert {job.id for job in app.jobs()} == {fails_later.id, newer.id}

    echo.enqueue("counted")
    page.goto(f"{site}/queue?name=default")
    press(page, "Purge")
    newer = echo.enqueue("newer")
    press(page.get_by_role("dialog"), "Purge")
    expect(toast(page)).to_have_text("Deleted 1 job from the queue default.")
    assert [job.id for job in app.jobs(state="pending")] == [newer.id]


def test_the_second_click_of_a_double_click_does_nothing_however_late_it_comes(app, site, page, echo):
    def double_click(name, message):
        button = page.get_by_role("button", name=name, exact=True)
        button.hover()
        page.mouse.down(), page.mouse.up()
        expect(toast(page)).to_contain_text(message)
        expect(page.locator("main [aria-disabled]")).to_have_count(0)
        page.mouse.down(click_count=2), page.mouse.up(click_count=2)
        assert page.locator("main [aria-disabled]").count() == 0

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    app.schedules.add("nightly", echo.prepare(), every=86_400, overlap=True)
    page.goto(f"{site}/schedules")
    double_click("Run now", "Enqueued")
    page.goto(f"{site}/queues")
    double_click("Pause", "Paused the queue default")
    refresh(page)
    assert (len(posts), app.jobs().total, app.queue("default").is_paused()) == (2, 1, True)


def test_a_hasty_or_held_enter_presses_a_button_once(app, site, page, echo):
    echo.enqueue()
    page.clock.install()
    page.goto(f"{site}/queues")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 600)
    page.get_by_role("button", name="Pause", exact=True).focus()
    page.keyboard.press("Enter")
    expect(toast(page)).to_contain_text("Paused the queue default")
    page.keyboard.down("Enter")
    page.clock.resume()
    expect(page.get_by_role("button", name="Resume", exact=True)).to_be_enabled()
    page.keyboard.down("Enter")  # the key repeats
    assert "Paused the queue default" in toast(page).inner_text() and app.queue("default").is_paused()


def test_a_retry_asks_before_it_runs_a_scheduled_job_early(app, site, page, echo, fail):
    failed, done = fail.enqueue("a"), echo.enqueue()
    drain(app)
    next_year = echo.using(delay=400.5 * 86_400).enqueue()
    page.goto(f"{site}/jobs")
    tick(page, failed, done, next_year)
    press(page, "Retry")
    question = page.get_by_role("dialog")
    expect(question).to_contain_text("Retry 2 jobs?")
    expect(question.locator("li").first).to_contain_text("It will run now, instead of in 400 d.")
    press(question, "Go back")
    assert (next_year.info().state, failed.info().state) == ("scheduled", "failed")
    confirm(page, "Retry")
    expect(toast(page)).to_contain_text(f"Retried 2 jobs. Left 1 alone: the job {done.id}. It is completed.")
    assert next_year.info().state == failed.info().state == "pending"


def test_a_job_that_has_moved_on_is_not_said_to_be_changed(app, site, page, fail):
    job = fail.enqueue("a")
    drain(app)
    page.goto(f"{site}/jobs")
    pause_updates(page)
    tick(page, job)
    job.retry()
    confirm(page, "Delete")
    expect(toast(page)).to_have_text(
        re.compile("^Nothing was changed.*It has become pending since it was shown")
    )
    assert job.info().state == "pending"


def test_stop_reaches_the_worker_that_was_shown(app, site, page, echo):
    with app.worker(id="w", report_interval=0.1) as shown:
        eventually(app.workers)
        page.goto(f"{site}/worker?id=w")
        press(page, "Stop")
        with app.worker(id="w", report_interval=0.1) as successor:
            eventually(lambda: len(app.workers()) == 2)
            refresh(page)
            expect(page.locator("#namesakes")).to_contain_text("1 other live worker")
            press(page.get_by_role("dialog"), "Stop")
            expect(toast(page)).to_have_text(f"Told the worker w@{shown.id} to stop.")
            eventually(lambda: len(app.workers()) == 1)
            assert (shown.stopping, successor.stopping) == (True, False)


def test_deleting_a_key_keeps_the_search(app, site, page):
    app.store.set_many({"user:1": 1, "user:2": 2, "other": 3})
    page.goto(f"{site}/store?pattern=user")
    with page.expect_navigation():
        page.get_by_role("link", name="user:1").click()
    page.reload()
    confirm(page, "Delete")
    expect(toast(page)).to_have_text("Deleted the key user:1.")
    assert (page.url, rows(page).count()) == (f"{site}/store?pattern=user", 1)


def test_scaling_asks_before_it_leaves_no_processes(app, site, page, echo, monkeypatch):
    def as_supervised(maps):
        instances = yield from current_instances(maps)
        return {id: structs.replace(each, supervised=True) for id, each in instances.items()}

    monkeypatch.setattr(workers, "current_instances", as_supervised)
    with app.worker(id="w"):
        eventually(app.workers)
        page.goto(f"{site}/worker?id=w")
        page.get_by_label("Processes").fill("0")
        press(page, "Scale")
        expect(page.get_by_role("dialog")).to_contain_text(
            re.compile("Scale the worker w .* to no processes")
        )
