"""A served app with a few tasks, and a browser page that fails its test on any script or policy error."""

import logging
from typing import Any

import httpx2
import pytest

from tests.dashboard.rig import chromium, firefox
from tests.web.conftest import _no_outside_token, url  # noqa: F401
from tests.web.serving import serving


@pytest.fixture
def echo(app):
    @app.task(name="echo")
    def echo(value: Any = None):
        return value

    return echo


@pytest.fixture
def fail(app):
    @app.task(name="fail", retries=0)
    def fail(reason: str):
        logging.getLogger("shop").warning(reason)
        raise RuntimeError(reason)

    return fail


@pytest.fixture
def site(app):
    with serving(app) as server:
        yield server.url


@pytest.fixture
def http(site):
    with httpx2.Client(base_url=site, headers={"origin": site}, trust_env=False, verify=False) as http:
        yield http


@pytest.fixture(scope="module")
def browser(request):
    """Chromium, unless the test names another browser.

    Playwright runs an event loop on this thread, so it must be gone before other modules' tests.
    """
    with {"chromium": chromium, "firefox": firefox}[getattr(request, "param", "chromium")]() as browser:
        yield browser


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(20_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
    assert not faults
