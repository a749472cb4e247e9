"""Every page passes axe-core's checks for WCAG 2.2 AA."""

from axe_playwright_python.sync_playwright import Axe

from tests.dashboard.everything import everything
from tests.dashboard.test_browser import press, refresh
from tests.web.serving import serving

_OPTIONS = {
    "runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"],
    "resultTypes": ["violations"],
}


def violations(page, part="html"):
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    found = page.evaluate(
        "([part, options]) => axe.run(part, options).then(all => all.violations)", [part, _OPTIONS]
    )
    return [(rule["id"], node["html"], node["failureSummary"]) for rule in found for node in rule["nodes"]]


def turn_to(page, path):
    """Shows another page through a live update, which saves loading axe-core again."""
    page.evaluate("path => history.replaceState(null, '', path)", path)
    refresh(page)


def test_every_page_is_accessible(app, site, page):
    with everything(app) as paths:
        one_of_each = {path.partition("?")[0]: path for path in reversed(paths)}
        page.goto(site)
        press(page, "Live")
        assert violations(page) == []
        for path in [*one_of_each.values(), "/nowhere"]:
            turn_to(page, path)
            assert violations(page, "main") == [], path

        # Between them, these pages have the colours and the controls of the others.
        page.set_viewport_size({"width": 390, "height": 800})
        page.emulate_media(color_scheme="dark")
        for path in ("/", "/job", "/jobs"):
            turn_to(page, one_of_each[path])
            assert violations(page) == [], path
        page.get_by_label("Select every job").check()
        press(page, "Retry")
        assert page.get_by_role("dialog").is_visible() and violations(page) == []


def test_the_login_form_is_accessible(app, page):
    with serving(app, token="sesame") as server:
        page.goto(server.url)
        assert page.get_by_label("Token").is_visible() and violations(page) == []
