"""The tag filter, and a tag's page."""

from playwright.sync_api import expect

from tests.dashboard.test_actions import toast
from tests.dashboard.test_browser import press, rows
from tests.dashboard.test_pages import form_on, on_every_engine, rows_of, states_of, text_of
from tests.support import drain

TAG = "../crawl:7/é &?#%2F+"


@on_every_engine
def test_the_list_its_counts_and_its_bulk_actions_keep_to_the_tag(app, http, echo, fail):
    tagged = [echo.using(tags=[TAG]).enqueue(), fail.using(tags=[TAG]).enqueue("a")]
    other = echo.using(tags=["other"]).enqueue()
    assert rows_of(http.get("/jobs", params={"tag": TAG, "order": "asc"})) == [job.id for job in tagged]
    assert "All 2 Scheduled 0" in text_of(http.get("/jobs", params={"tag": TAG}))
    assert "All 1 Scheduled 0" in text_of(http.get("/jobs", params={"tag": TAG, "task": "echo"}))
    response = http.get("/jobs", params={"tag": TAG, "state": "pending"})
    form = form_on(response, r'/jobs/change(?=[^"]*all=)')
    assert http.post("/jobs/change", data=form | {"verb": "cancel"}).json()["message"] == "Cancelled 2 jobs."
    assert states_of([*tagged, other]) == ["cancelled", "cancelled", "pending"]


def test_a_tags_buttons_reach_only_the_jobs_that_its_page_counted(app, http, echo, fail):
    failed = [fail.using(tags=tags).enqueue("a") for tags in ([TAG], [])]
    drain(app)
    pending = [echo.using(tags=tags).enqueue() for tags in ([TAG], [])]
    response = http.get("/tag", params={"name": TAG})
    assert "1 of 2" in text_of(response) and "Pending 1 Processing 0 Completed 0 Failed 1" in text_of(
        response
    )
    late = echo.using(tags=[TAG]).enqueue()

    def change(verb):
        return http.post("/tag/change", data=form_on(response, "/tag/change") | {"verb": verb}).json()

    assert change("cancel")["message"].startswith("Cancelled 1 job. Left 1 job")
    assert change("retry")["message"] == "Retried 1 job."
    assert not change("cancel")["changed"]
    assert states_of([*failed, *pending, late]) == ["pending", "failed", "cancelled", "pending", "pending"]


def test_a_person_filters_by_a_tag_opens_it_and_cancels_it(site, page, echo):
    jobs = [echo.using(tags=[TAG]).enqueue(), echo.enqueue()]
    page.goto(f"{site}/jobs")
    page.get_by_label("Tag", exact=True).fill(TAG)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(1)
    page.get_by_role("link", name=TAG).click()
    page.wait_for_url("**/tag?*")
    press(page, "Cancel unfinished")
    expect(page.get_by_role("dialog")).to_contain_text(f"{TAG}? That is 1 job.")
    press(page.get_by_role("dialog"), "Cancel unfinished")
    expect(toast(page)).to_have_text("Cancelled 1 job.")
    assert states_of(jobs) == ["cancelled", "pending"]
