"""Browsers that talk to nothing but loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_QUIET_FIREFOX = {"network.dns.disabled": True, "network.proxy.type": 0}


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "The dashboard's tests need chromium on PATH. `make test` installs it."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser


@contextmanager
def firefox():
    """The system's own Firefox. The channel makes Playwright drive it over WebDriver BiDi, which needs no driver."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "The dashboard's tests need firefox-esr on PATH. `make test` installs it."
    options = {"channel": "moz-firefox", "executable_path": path, "firefox_user_prefs": _QUIET_FIREFOX}
    with sync_playwright() as playwright, playwright.firefox.launch(**options) as browser:
        yield browser
