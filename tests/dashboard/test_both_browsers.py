"""In Chromium and in Firefox: what browsers do differently, such as Back, reloads, double clicks and menus."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.test_accessibility import violations
from tests.dashboard.test_actions import tick, toast
from tests.dashboard.test_browser import press, refresh, rows

pytestmark = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


def ticked(page):
    return page.locator("[name=ids]:checked").evaluate_all("boxes => boxes.map(box => box.value)")


def test_ticks_follow_their_jobs_and_the_question_names_them(app, site, page, echo):
    old = echo.map(range(3))
    page.goto(f"{site}/jobs")
    tick(page, old[2], old[1])
    rows(page).last.get_by_role("link", name="echo").click()
    expect(page.locator("dd").first).to_have_text(old[0].id)
    new = echo.map(range(2))
    for come_back in (page.go_back, page.reload):
        come_back()
        assert ticked(page) == [old[2].id, old[1].id]
    press(page, "Delete")
    question = page.get_by_role("dialog")
    expect(question).to_contain_text("Delete 2 jobs?")
    expect(question.locator("li code")).to_have_text([old[2].id, old[1].id])
    press(question, "Delete")
    expect(toast(page)).to_have_text("Deleted 2 jobs.")
    assert {job.id for job in app.jobs()} == {job.id for job in (old[0], *new)}


def test_controls_show_what_the_page_applies_after_back_forward_and_reload(site, page, echo, fail):
    echo.enqueue(), fail.enqueue("a")
    page.goto(f"{site}/jobs")
    task = page.get_by_label("Task", exact=True)
    with page.expect_navigation():
        task.select_option("fail")
    for move, chosen, count in [
        (page.go_back, "", 2),
        (page.go_forward, "fail", 1),
        (page.reload, "fail", 1),
    ]:
        move()
        assert (task.input_value(), rows(page).count()) == (chosen, count)

    page.route("**/jobs?*task=echo*", lambda route: route.fulfill(status=204))  # the page is never left
    task.select_option("echo")
    refresh(page)
    expect(task).to_have_value("fail")

    page.goto(f"{site}/store?pattern=a")
    with page.expect_navigation():
        page.get_by_label("Keys to show").fill("b")
        page.keyboard.press("Enter")
    page.go_back()
    assert page.get_by_label("Keys to show").input_value() == "a"


def test_a_double_click_acts_once_and_answers_no_question(app, site, page, echo):
    def double_click(name):
        page.get_by_role("button", name=name, exact=True).dblclick()

    app.schedules.add("nightly", echo.prepare(), every=86_400, overlap=True)
    page.goto(f"{site}/schedules")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    double_click("Run now")
    expect(toast(page)).to_contain_text("Enqueued")
    page.goto(f"{site}/queues")
    double_click("Pause")
    expect(toast(page)).to_contain_text("Paused the queue default")
    double_click("Purge")
    expect(page.get_by_role("dialog")).to_contain_text("any jobs that wait for a deleted job are cancelled")
    assert (len(posts), app.jobs().total, app.queue("default").is_paused()) == (2, 1, True)


def test_arrow_keys_pass_over_a_filters_options_until_enter_applies_one(site, page, echo, fail):
    echo.enqueue(), fail.enqueue("a")
    page.goto(f"{site}/jobs")
    task = page.get_by_label("Task", exact=True)
    task.press("ArrowDown")
    refresh(page)
    task.press("ArrowDown")
    assert (task.input_value(), rows(page).count(), page.url) == ("fail", 2, f"{site}/jobs")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(1)

    task.press("ArrowUp")
    page.locator("h1").click()
    refresh(page)
    expect(task).to_have_value("fail")


def test_the_keyboard_stays_at_the_pager_and_the_page_is_accessible(site, page, echo):
    echo.map(range(101))
    page.goto(f"{site}/jobs")
    page.keyboard.press("n")
    page.wait_for_url("**offset=50#pages")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**offset=100#pages")
    expect(rows(page)).to_have_count(1)
    assert violations(page) == []
